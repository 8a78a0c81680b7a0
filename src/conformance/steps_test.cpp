// Slots, pages and steps in flight; and the rule, by equality of bits.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

TEST_P(Conformance, SlotsAndPagesAreReused) {
  const Program program = decoder(new_program(), {.layers = 1});
  Runner runner(device(), program, 200);
  for (const int length : {150, 3, 70, 17}) {
    Sequence& sequence = runner.admit(random_tokens(length, length));
    run_randomly(runner, {&sequence}, 50, length);
    runner.release(sequence);
  }
  EXPECT_NO_FAULTS(value_faults(runner));
  EXPECT_NO_FAULTS(answer_faults(runner));
}

TEST_P(Conformance, SharedPages) {
  Program unfinished = new_program();
  const int page = unfinished.limits.page_size, length = 4 * page + 36;
  unfinished.limits.tokens = length + 29;
  unfinished.limits.positions = length;
  const Program program = decoder(unfinished);
  Runner runner(device(), program, 4 * length);
  runner.poison();
  Sequence& source = runner.admit(random_tokens(length, 1));
  Sequence& before = runner.fork(source, 3 * page, random_tokens(length, 2));
  Sequence& after = runner.fork(source, 4 * page, random_tokens(length, 1));
  // Both read what the source writes in this very step.
  runner.run({{&before, 20, 20}, {&source, 4 * page + 6, 10}, {&after, 1, 1}});
  Sequence& later = runner.fork(source, 2 * page, random_tokens(length, 1));
  runner.run({{&later, 40, 40}, {&source, 1}, {&before, 1}});
  runner.run({{&after}, {&source}, {&before}, {&later}});

  EXPECT_NO_FAULTS(value_faults(runner));
  if (!runner.keeps_rule()) return;
  EXPECT_NO_FAULTS(differences(program, source, after));
  EXPECT_NO_FAULTS(differences(program, source, later));
}

TEST_P(Conformance, SavedLoadedAndClonedPagesMatchTheReference) {
  const Program program = decoder(new_program());
  constexpr int kLength = 150;
  for (const auto& [save, load] : {std::pair{OCTAVO_SAVE, OCTAVO_LOAD}, {OCTAVO_SAVE_BESIDE, OCTAVO_LOAD_BESIDE}}) {
    Runner runner(device(), program, 2 * kLength, {.host_pages = kLength / program.limits.page_size + 1});
    Sequence& bystander = runner.admit(random_tokens(4, 1));
    runner.run({{&bystander}});
    Sequence& saved = runner.admit(random_tokens(kLength + 11, 2));
    while (saved.length < kLength) runner.run({{&saved, kLength / 2, 0}});
    runner.save(saved, save);
    runner.run({{&bystander}});
    runner.poison(saved.pages.size());
    Sequence& loaded = runner.load(saved, load);
    runner.run({{&bystander}});
    runner.run({{&loaded, 5, 5}});
    runner.run({{&runner.fork(loaded, loaded.length, loaded.tokens), 5, 5}});
    EXPECT_NO_FAULTS(value_faults(runner));
  }
}

TEST_P(Conformance, StepsWithoutOutputs) {
  const Program program = decoder(new_program(), {.layers = 1});
  Runner runner(device(), program, 400);
  runner.poison();
  Sequence& a = runner.admit(random_tokens(400, 1));
  Sequence& b = runner.admit(random_tokens(400, 2));
  runner.run({{&a, 100, 0}, {&b, 1, 0}});
  runner.run({{&a, 1, 0}, {&b, 1, 0}});
  runner.run({{&a, 1, 1}, {&b, 1, 1}});
  runner.run({{&a, 26, 0}, {&b, 5, 2}});
  EXPECT_NO_FAULTS(value_faults(runner));
  EXPECT_NO_FAULTS(answer_faults(runner));
}

TEST_P(Conformance, DrawnTokensFeedStepsInFlight) {
  const Program program = decoder(new_program());
  Runner runner(device(), program, 1000);
  runner.poison();
  // Sequences join one by one, sit some steps out and change places, so a row is never its slot.
  const auto generate = [&](int in_flight) {
    std::vector<Sequence*> sequences;
    for (int step = 0; step < 24; ++step) {
      std::vector<Piece> pieces;
      for (size_t i = 0; i < sequences.size(); ++i) {
        if ((step + i) % 5 != 0) pieces.push_back({sequences[i]});
      }
      if (step % 2 == 0 && step < 18) {
        sequences.push_back(&runner.admit(random_tokens(3 + step, step), seeded(step)));
        pieces.push_back({sequences.back(), 3 + step});
      }
      Random(step).shuffle(pieces);
      runner.submit(pieces);
      if (step + 1 >= in_flight) runner.retire();
    }
    for (int i = 1; i < in_flight; ++i) runner.retire();
    return sequences;
  };
  const std::vector<Sequence*> waited = generate(1);
  const std::vector<Sequence*> overlapped = generate(device().info().max_steps_in_flight);
  for (size_t i = 0; i < waited.size(); ++i) {
    // Without the rule, not even the same steps need give the same bits twice.
    EXPECT_EQ(waited[i]->tokens.size(), overlapped[i]->tokens.size());
    if (!runner.keeps_rule()) continue;
    EXPECT_NO_FAULTS(differences(program, *waited[i], *overlapped[i]));
    Sequence& scored = runner.admit(waited[i]->tokens);
    runner.run_in_chunks(scored, program.limits.outputs);
    EXPECT_NO_FAULTS(differences(program, *overlapped[i], scored));
  }

  Sequence& abandoned = runner.admit(random_tokens(100, 1));
  runner.submit({{&abandoned, 100}});  // Still in flight at unload.
}

TEST_P(Conformance, RuleHoldsInAnyBatchAndChunking) {
  REQUIRE_THE_RULE();
  for (const DecoderShape& shape : {DecoderShape{.heads = 6, .kv_heads = 2, .rotation = {.pairs = 32, .norms = true}},
                                    DecoderShape{.kv_heads = 2, .head_dim = 80, .rotation = {}, .gpt = true}}) {
    const Program program = decoder(new_program(), shape);
    Runner runner(device(), program, 1000);
    EXPECT_NO_FAULTS(rule_faults(runner, 150, {1, 7, 17, 65}, 20));
  }
}

TEST_P(Conformance, Fp8CacheKeepsTheRule) {
  REQUIRE_THE_RULE();
  for (const DecoderShape& shape :
       {DecoderShape{.heads = 6, .kv_heads = 2, .rotation = {.pairs = 32, .norms = true}},
        DecoderShape{.layers = 1, .heads = 4, .head_dim = 128, .rotation = {.pairs = 64}}}) {
    const Program program = decoder(new_fp8_cache_program(), shape);
    Runner runner(device(), program, 1000);
    EXPECT_NO_FAULTS(rule_faults(runner, 150, {1, 7, 65}, 20));
  }
}

TEST_P(Conformance, LargeRuleHoldsAtEveryRowCount) {
  REQUIRE_THE_RULE();
  Program unfinished = new_program();
  enlarge(unfinished);
  // Llama-8B's widths, where the device is fast enough.
  const Program program =
      decoder(unfinished, device().info().is_host != 0
                              ? DecoderShape{.layers = 1, .width = 200, .hidden = 520, .heads = 2, .kv_heads = 1}
                              : DecoderShape{.layers = 1,
                                             .width = 4096,
                                             .hidden = 14336,
                                             .heads = 32,
                                             .kv_heads = 8,
                                             .head_dim = 128,
                                             .rotation = {.pairs = 64}});
  Runner runner(device(), program, 4000);
  const Tokens tokens = random_tokens(1101, 1);
  Sequence& whole = runner.admit(tokens);
  runner.run_in_chunks(whole, 1100, 1100);
  Sequence& cut = runner.admit(tokens);
  for (const int count : kRowCounts) runner.run_in_chunks(cut, count, std::min(cut.length + count, 1100));
  EXPECT_NO_FAULTS(differences(program, whole, cut));

  // One-token spans at many lengths, as in decoding.
  const int page_size = program.limits.page_size;
  for (const int count : {1, 8, 17, 33, 64, 65, 128}) {
    std::vector<Piece> pieces(count);
    for (int i = 0; i < count; ++i)
      pieces[i] = {&runner.fork(whole, (1099 / page_size - i % (1099 / page_size)) * page_size, tokens)};
    runner.run(pieces);
    std::string faults;
    for (const Piece& piece : pieces) {
      if (faults.empty()) faults = differences(program, whole, *piece.sequence);
      runner.release(*piece.sequence);
    }
    EXPECT_NO_FAULTS(faults);
  }
}

// Decodes on both sides of every multiple of 256, where tiles and segments end.
void decode_at_boundaries(Runner& runner, Sequence& sequence, int length) {
  for (int boundary = 256; boundary + 7 <= length; boundary += 256) {
    runner.run_in_chunks(sequence, 256, boundary - 2);
    runner.run_in_chunks(sequence, 1, boundary + 2);
    runner.run_in_chunks(sequence, 5, boundary + 7);
  }
}

TEST_P(Conformance, LargeContextsMatchTheReferenceAndKeepTheRule) {
  const bool is_host = device().info().is_host != 0;
  const int length = is_host ? 4400 : 20'000;
  for (const int head_dim : {64, 128}) {
    if (is_host && head_dim == 128) continue;
    Program program = new_program();
    program.limits = {.slots = 12,
                      .tokens = 1100,
                      .outputs = 10,
                      .positions = length + 100,
                      .page_size = program.limits.page_size,
                      .top_logprobs = 3};
    const int heads = head_dim / 32;
    const OctavoCacheLayer cache{program.add_cache_group(1, 1, head_dim), 0};
    program.attention(program.rope_store(program.embed((heads + 2) * head_dim), cache, {.pairs = head_dim / 2}), cache);
    program.finish();
    Runner runner(device(), program, 2 * length);
    runner.poison();
    const Tokens tokens = random_tokens(length + 1, 1);
    Sequence& prefilled = runner.admit(tokens);
    runner.run_in_chunks(prefilled, 1100, length);
    EXPECT_NO_FAULTS(value_faults(runner, length / 16));
    if (device().info().keeps_rule == 0) continue;

    Sequence& decoded = runner.admit(tokens);
    decode_at_boundaries(runner, decoded, length);
    EXPECT_NO_FAULTS(differences(program, prefilled, decoded));

    const int page_size = program.limits.page_size;
    std::vector<Piece> pieces(9);
    for (int i = 0; i < 9; ++i)
      pieces[i] = {&runner.fork(prefilled, (length - 50) * i / 8 / page_size * page_size, tokens)};
    runner.run(pieces);
    pieces[3].count = 40;
    runner.run(pieces);
    for (const Piece& piece : pieces) EXPECT_NO_FAULTS(differences(program, prefilled, *piece.sequence));
  }
}

TEST_P(Conformance, RuleHoldsAtAnyThreadCount) {
  REQUIRE_THE_RULE();
  if (device().info().is_host == 0) GTEST_SKIP() << "the device does not compute on host threads";
  Program unfinished = new_program();
  unfinished.limits.positions = 700;
  const Program program = decoder(unfinished, {.layers = 1, .width = 136, .hidden = 264});
  std::vector<Sequence> runs;
  for (const int threads : {1, 2, 5}) {
    const Device threaded(GetParam().backend, threads);
    Runner runner(threaded, program, 700);
    Sequence& sequence = runner.admit(random_tokens(600, 1), seeded(1));
    runner.run_in_chunks(sequence, 129);
    for (int i = 0; i < 4; ++i) runner.run({{&sequence}});
    runs.push_back(sequence);
    EXPECT_NO_FAULTS(differences(program, runs.front(), sequence)) << threads << " threads";
  }
}

}  // namespace
}  // namespace octavo::conformance
