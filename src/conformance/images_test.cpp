// Insets in a language model, and the encoders that make their rows.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

// Over a table's rows, or over `in`.
int add_attention(Program& program, const OctavoCacheGroup& shape, int heads, Scores scores = {},
                  int in = OCTAVO_NONE) {
  const OctavoCacheLayer cache{program.add_cache_group(1, shape.kv_heads, shape.head_dim, shape.window), 0};
  if (in == OCTAVO_NONE) in = program.embed((heads + 2 * shape.kv_heads) * shape.head_dim);
  return program.attention(program.rope_store(in, cache, {}), cache, scores);
}

TEST_P(Conformance, QuickGelu) {
  REQUIRE_ABILITY(images);
  Program program = new_program();
  program.activation(program.embed(136, 3), OCTAVO_GELU_QUICK, false);
  program.activation(program.embed(8, 100), OCTAVO_GELU_QUICK, false);  // Exponentials overflow.
  program.activation(program.select(program.embed(2 * 40, 3)), OCTAVO_GELU_QUICK, true);
  program.activation(program.linear(program.embed(64), 72, true), OCTAVO_GELU_QUICK, false);
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, InsetsReplaceTheirRowsHoweverTheyAreCut) {
  REQUIRE_ABILITY(images);
  Program program = new_program();
  const int x = program.input(program.embed(136));
  program.gather(x, OCTAVO_NONE, 136);  // Shows every row, to the bit.
  const int normed = program.norm(x, OCTAVO_NONE, OCTAVO_NORM_RMS, false).out;
  program.set_logits(program.linear(program.select(program.linear(normed, 64)), kVocabulary));
  program.finish();
  Runner runner(device(), program, 600);
  runner.poison();
  std::vector<Sequence*> sequences;
  for (const Insets& insets :
       {Insets{}, Insets{{0, 140, false}}, Insets{{0, 1, false}, {5, 30, false}, {35, 2, false}, {99, 40, false}}}) {
    Tokens tokens = random_tokens(141, insets.size());
    for (const Inset& inset : insets) std::fill_n(tokens.begin() + inset.first, inset.count, kPoison);
    sequences.push_back(&runner.admit(tokens, {.insets = with_values(program, insets, insets.size())}));
  }
  run_randomly(runner, sequences, 50, 1);
  EXPECT_NO_FAULTS(value_faults(runner));
}

// At the start, of one row, side by side, not mutual, across the ends of tiles and segments, and at the end.
constexpr int kPromptLength = 800;
Insets awkward_insets() {
  return {{0, 9}, {12, 1}, {30, 18}, {48, 16}, {70, 30, false}, {120, 9}, {200, 330}, {600, 40}, {767, 33}};
}

Program for_awkward_insets(Program program) {
  program.limits.slots = 4;
  program.limits.tokens = program.limits.positions = kPromptLength + 30;
  return program;
}

// Each inset has a span to itself, behind a neighbour's with an inset of its own. The last rows before it are decoded.
void run_inset_by_inset(Runner& runner, Sequence& sequence) {
  for (const Inset& inset : sequence.settings.insets) {
    runner.run_in_chunks(sequence, 37, std::max(inset.first - 2, 0));
    runner.run_in_chunks(sequence, 1, inset.first);
    Sequence& neighbour = runner.admit(random_tokens(12, 7), {.insets = with_values(runner.program(), {{4, 7}}, 7)});
    runner.run({{&neighbour, 11}, {&sequence, inset.count}});
    runner.release(neighbour);
  }
}

// The program has no OctavoInput, and one attention after another reads a table. So insets change only their own rows.
std::string mutual_faults(const Device& device, Program program) {
  program.finish();
  Runner runner(device, program, 3 * kPromptLength);
  runner.poison();
  const Tokens tokens = random_tokens(kPromptLength + 1, 1);
  Sequence& whole = runner.admit(tokens, {.insets = awkward_insets()});
  runner.run({{&whole, kPromptLength}});
  std::string faults = value_faults(runner, 7);
  if (!runner.keeps_rule()) return faults;

  Sequence& cut = runner.admit(tokens, {.insets = awkward_insets()});
  run_inset_by_inset(runner, cut);
  faults += differences(program, whole, cut);

  Sequence& causal = runner.admit(tokens);
  runner.run({{&causal, kPromptLength}});
  for (auto& [value, rows] : causal.rows) {
    std::erase_if(rows, [&](const auto& row) {
      const Inset* inset = inset_at(whole.settings.insets, row.first);
      return inset != nullptr && inset->is_mutual;
    });
  }
  const std::string outside = differences(program, whole, causal);
  return outside.empty() ? faults : faults + "outside the mutual insets:\n" + outside;
}

TEST_P(Conformance, MutualInsets) {
  REQUIRE_ABILITY(images);
  Program program = for_awkward_insets(new_program());
  add_attention(program, {.kv_heads = 2, .head_dim = 64}, 4);
  add_attention(program, {.kv_heads = 1, .head_dim = 72}, 1, {.softcap = 5, .sinks = true});
  EXPECT_NO_FAULTS(mutual_faults(device(), program));
}

TEST_P(Conformance, MutualInsetsInWindows) {
  REQUIRE_ABILITY(images);
  Program program = for_awkward_insets(new_program());
  program.limits.page_size *= 3;
  add_attention(program, {.kv_heads = 1, .head_dim = 64, .window = 1}, 1);
  add_attention(program, {.kv_heads = 1, .head_dim = 128, .window = 21}, 3);
  add_attention(program, {.kv_heads = 1, .head_dim = 256, .window = 300}, 1);
  EXPECT_NO_FAULTS(mutual_faults(device(), program));
}

TEST_P(Conformance, Fp8CacheWithMutualInsets) {
  REQUIRE_ABILITY(images);
  Program program = for_awkward_insets(new_fp8_cache_program());
  add_attention(program, {.kv_heads = 1, .head_dim = 64}, 2);
  add_attention(program, {.kv_heads = 1, .head_dim = 128, .window = 100}, 1);
  EXPECT_NO_FAULTS(mutual_faults(device(), program));
}

TEST_P(Conformance, DecoderWithImages) {
  REQUIRE_ABILITY(images);
  const Program program = decoder(new_program(), {.window = 24, .takes_images = true});
  Runner runner(device(), program, 400);
  runner.poison();
  const Tokens tokens = random_tokens(101, 1);
  const Settings settings{.insets = with_values(program, {{3, 16}, {20, 10, false}, {40, 36}}, 1)};
  Sequence& whole = runner.admit(tokens, settings);
  runner.run({{&whole, 100, 67}});
  Sequence& cut = runner.admit(tokens, settings);
  run_inset_by_inset(runner, cut);
  runner.run_in_chunks(cut, 1, 100);
  EXPECT_NO_FAULTS(value_faults(runner, 3));
  REQUIRE_THE_RULE();
  EXPECT_NO_FAULTS(differences(program, whole, cut));
}

// One step of an encoder: a tile for each seed, in slots and pages that the next step takes again.
std::vector<Sequence*> encode(Runner& runner, int rows, int outputs, std::initializer_list<uint64_t> seeds,
                              bool of_nans = false) {
  std::vector<Sequence*> tiles;
  std::vector<Piece> pieces;
  for (const uint64_t seed : seeds) {
    Insets insets = with_values(runner.program(), {{0, rows}}, seed);
    if (of_nans) std::ranges::fill(insets[0].values, NAN);
    tiles.push_back(&runner.admit(Tokens(rows), {.insets = std::move(insets)}));
    pieces.push_back({tiles.back(), rows, outputs});
  }
  runner.run(pieces);
  for (Sequence* tile : tiles) {
    runner.release(*tile);
    if (of_nans) tile->rows.clear();
  }
  return tiles;
}

// Against the reference, and a tile alone against the same one behind another.
std::string encoder_faults(const Device& device, const Program& program, int rows, int outputs, int stride = 1) {
  Runner runner(device, program, 2 * rows);
  encode(runner, rows, outputs, {1, 2}, /*of_nans=*/true);
  const Sequence& second = *encode(runner, rows, outputs, {1, 2})[1];
  std::string faults = value_faults(runner, stride);
  if (!runner.keeps_rule()) return faults;
  return faults + differences(program, second, *encode(runner, rows, outputs, {2})[0]);
}

Program for_two_tiles(Program program, int rows) {
  program.limits = {
      .slots = 2, .tokens = 2 * rows, .outputs = 2 * rows, .positions = rows, .page_size = program.limits.page_size};
  return program;
}

// Its layers take turns in one place of the cache. Returns the last one's normalised output.
int add_tower(Program& program, int head_dim, OctavoActivationKind kind) {
  const int width = 2 * head_dim;
  const OctavoCacheLayer cache{program.add_cache_group(1, 2, head_dim), 0};
  const int embedded = program.add_positions(program.linear(program.patches(64), width, true), 0);
  Normed x = {.out = program.norm(embedded, OCTAVO_NONE, OCTAVO_NORM_LAYER, true).out, .sum = embedded};
  for (int layer = 0; layer < 2; ++layer) {
    const int attended =
        program.attention(program.rope_store(program.linear(x.out, 3 * width, true), cache, {}), cache);
    x = program.norm(program.linear(attended, width, true), x.sum, OCTAVO_NORM_LAYER, true);
    const int hidden = program.activation(program.linear(x.out, 208, true), kind, false);
    x = program.norm(program.linear(hidden, width, true), x.sum, OCTAVO_NORM_LAYER, true);
  }
  return x.out;
}

// As CLIP, whose first row is not an output.
constexpr int kClipRows = 37;
Program clip(Program program) {
  program = for_two_tiles(std::move(program), kClipRows);
  program.linear(program.select(add_tower(program, 64, OCTAVO_GELU_QUICK)), 72, true);
  program.finish();
  return program;
}

TEST_P(Conformance, EncoderThatSelects) {
  REQUIRE_ABILITY(images);
  EXPECT_NO_FAULTS(encoder_faults(device(), clip(new_program()), kClipRows, kClipRows - 1));
}

TEST_P(Conformance, EncoderThatMerges) {
  REQUIRE_ABILITY(images);
  for (const int head_dim : {8, 72}) {
    Program program = for_two_tiles(new_program(), 36);
    const int x = add_tower(program, head_dim, OCTAVO_GELU_TANH);
    program.linear(program.norm(program.merge(x, 4, true), OCTAVO_NONE, OCTAVO_NORM_RMS, false).out, 64);
    program.linear(program.merge(x, 4, false), 64);
    program.finish();
    EXPECT_NO_FAULTS(encoder_faults(device(), program, 36, 9));
  }
}

TEST_P(Conformance, Merges) {
  REQUIRE_ABILITY(images);
  for (const int count : {1, 2, 9, 16}) {
    Program program = for_two_tiles(new_program(), 5 * count);
    const int x = program.patches(136);
    for (const bool averages : {false, true}) program.merge(x, count, averages);
    program.finish();
    EXPECT_NO_FAULTS(encoder_faults(device(), program, 5 * count, 5));
  }
}

TEST_P(Conformance, LargeTilesOfEncoders) {
  REQUIRE_ABILITY(images);
  for (const auto& [rows, head_dim] : {std::pair{577, 64}, {1024, 64}, {4096, 72}}) {
    if (device().info().is_host != 0 && rows > 1024 && GetParam().dtype != OCTAVO_BF16) continue;
    Program program = for_two_tiles(new_program(), rows);
    program.select(add_attention(program, {.kv_heads = 1, .head_dim = head_dim}, 1, {}, program.patches(3 * head_dim)));
    program.finish();
    EXPECT_NO_FAULTS(encoder_faults(device(), program, rows, rows, rows / 12));
  }
}

TEST_P(Conformance, ModelsOfOneDeviceHaveTheirOwnStepsInFlight) {
  REQUIRE_ABILITY(images);
  REQUIRE_THE_RULE();
  const Program target = decoder(new_program()), draft = decoder(new_program(), {.layers = 1, .width = 40});
  const Program encoder = clip(new_program());
  Runner targets(device(), target, 100), drafts(device(), draft, 100), encoders(device(), encoder, 2 * kClipRows);
  const int depth = device().info().max_steps_in_flight;
  const auto begin = [&](Runner& runner) {
    Sequence& sequence = runner.admit(random_tokens(20, 1), seeded(1));
    for (int step = 0; step < depth; ++step) runner.submit({{&sequence, step == 0 ? 20 : 1}});
    return &sequence;
  };
  const auto finish = [&](Runner& runner) {
    for (int step = 0; step < depth; ++step) runner.retire();
  };

  const Sequence* const target_alone = begin(targets);
  finish(targets);
  const Sequence* const draft_alone = begin(drafts);
  finish(drafts);
  const Sequence* const tile_alone = encode(encoders, kClipRows, kClipRows, {1})[0];

  const Sequence* const target_among = begin(targets);
  const Sequence* const draft_among = begin(drafts);
  const Sequence* const tile_among = encode(encoders, kClipRows, kClipRows, {1})[0];
  finish(drafts);
  finish(targets);
  EXPECT_NO_FAULTS(differences(target, *target_alone, *target_among));
  EXPECT_NO_FAULTS(differences(draft, *draft_alone, *draft_among));
  EXPECT_NO_FAULTS(differences(encoder, *tile_alone, *tile_among));
}

TEST_P(Conformance, MutualInsetsAtAnyThreadCount) {
  REQUIRE_ABILITY(images);
  REQUIRE_THE_RULE();
  if (device().info().is_host == 0) GTEST_SKIP() << "the device does not compute on host threads";
  Program program = for_awkward_insets(new_program());
  add_attention(program, {.kv_heads = 1, .head_dim = 64, .window = 300}, 2);
  program.finish();
  std::vector<Sequence> runs;
  for (const int threads : {1, 5}) {
    const Device threaded(GetParam().backend, threads);
    Runner runner(threaded, program, kPromptLength);
    Sequence& sequence = runner.admit(random_tokens(kPromptLength + 1, 1), {.insets = awkward_insets()});
    run_inset_by_inset(runner, sequence);
    runs.push_back(sequence);
  }
  EXPECT_NO_FAULTS(differences(program, runs[0], runs[1]));
}

}  // namespace
}  // namespace octavo::conformance
