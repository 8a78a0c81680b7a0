// Spans that guess at what will be drawn, and spans that rewind. All are checked against plain steps, by equality.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr int kDraws = 48, kMostGuesses = 8;

// A few tokens are so likely that they come again and again, even within a span, until the penalties outweigh that.
Settings repetitive(OctavoSampling sampling) {
  sampling.top_p = 1;
  sampling.suppress_until = INT32_MAX;
  return {.sampling = sampling, .biases = {{11, 9}, {500, 9.5F}, {1008, 10}}, .suppressed = {kPoison}};
}

// Each position has another mask, or none. The likeliest token is suppressed for a while.
Settings masked(int prompt_count) {
  Settings settings = seeded(3);
  settings.biases = {{kPoison, -INFINITY}, {7, 6}};
  settings.suppressed = {7};
  settings.sampling.suppress_until = prompt_count + 11;
  Random random(1);
  for (int position = prompt_count; position < prompt_count + kDraws + 2 * kMostGuesses; ++position) {
    for (int word = 0; position % 4 != 0 && word * 32 < kVocabulary; ++word) {
      settings.masks[position].push_back(static_cast<uint32_t>(random.bits()));
    }
  }
  return settings;
}

std::vector<Settings> all_settings(int prompt_count) {
  return {repetitive({.temperature = 0, .repetition_penalty = 1}),
          repetitive({.temperature = 0, .repetition_penalty = 1, .frequency_penalty = 0.4F}),
          repetitive({.temperature = 0.7F, .repetition_penalty = 1.2F, .presence_penalty = 0.5F, .noise_key = 1}),
          seeded(2), masked(prompt_count)};
}

// Generates the tokens of a plain sequence again, with guesses that go wrong at random.
class Guesser {
 public:
  Guesser(Runner& runner, const Sequence& plain, uint64_t seed)
      : runner_(runner),
        plain_(plain),
        sequence_(runner.admit({plain.tokens.begin(), plain.tokens.begin() + plain.prompt_count}, plain.settings)),
        random_(seed) {}

  Sequence& sequence() const { return sequence_; }
  bool is_done() const { return std::ssize(sequence_.tokens) >= plain_.prompt_count + kDraws; }

  // The guesses after a wrong one are the right ones, or the wrong one's equals, and must not count either way.
  Piece next_piece() {
    const int known = static_cast<int>(sequence_.tokens.size());
    const bool has_state = runner_.program().has(OCTAVO_OP_DELTA_RULE);
    if (has_state && sequence_.rewind > 0) runner_.roll_back(sequence_, last_known_, random_.between(0, 1) == 0);
    last_known_ = known;

    const auto truth = plain_.tokens.begin() + known;
    Piece piece{.sequence = &sequence_,
                .count = known - sequence_.length,
                .guesses = {truth, truth + random_.between(0, kMostGuesses)},
                .ends_with_last_drawn = known > plain_.prompt_count && random_.between(0, 2) > 0};
    if (has_state && !piece.guesses.empty()) piece.snapshot_after = piece.count;
    if (const int wrong = random_.between(0, kMostGuesses); wrong < std::ssize(piece.guesses)) {
      const int32_t token = wrong % 3 == 2 ? kPoison : piece.guesses[wrong] == 500 ? 11 : 500;
      std::fill(piece.guesses.begin() + wrong, wrong % 2 == 0 ? piece.guesses.begin() + wrong + 1 : piece.guesses.end(),
                token);
    }
    return piece;
  }

 private:
  Runner& runner_;
  const Sequence& plain_;
  Sequence& sequence_;
  Random random_;
  int last_known_ = 0;  // Where the last span's guesses began.
};

// Sequences with each kind of settings share their steps, first plain ones and then ones with guesses.
std::string guess_faults(const Device& device, const Program& program, int prompt_count) {
  const std::vector<Settings> settings = all_settings(prompt_count);
  const int count = static_cast<int>(settings.size());
  Runner runner(device, program, 2 * count * (prompt_count + 2 * kDraws), {.snapshots = count * kDraws / 2});
  runner.poison();
  std::vector<Piece> plain;
  for (const Settings& each : settings) {
    plain.push_back({&runner.admit(random_tokens(prompt_count, plain.size()), each)});
    runner.run_in_chunks(*plain.back().sequence, program.limits.outputs, prompt_count - 1);
  }
  for (int step = 0; step < kDraws + kMostGuesses; ++step) runner.run(plain);

  std::deque<Guesser> guessers;
  for (const Piece& piece : plain) {
    // The first guesses follow the prompt's last tokens in one span.
    Guesser& guesser = guessers.emplace_back(runner, *piece.sequence, guessers.size());
    runner.run_in_chunks(guesser.sequence(), program.limits.outputs, prompt_count - 4);
  }
  while (!std::ranges::all_of(guessers, &Guesser::is_done)) {
    std::vector<Piece> pieces;
    for (Guesser& guesser : guessers) {
      if (!guesser.is_done()) pieces.push_back(guesser.next_piece());
    }
    runner.run(pieces);
  }
  std::string faults = answer_faults(runner);
  for (int i = 0; i < count; ++i) faults += differences(program, *plain[i].sequence, guessers[i].sequence());
  return faults;
}

TEST_P(Conformance, GuessesDrawAsPlainStepsDo) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  EXPECT_NO_FAULTS(guess_faults(device(), decoder(new_program()), 5));
}

TEST_P(Conformance, GuessesInAWindowAndAcrossSegments) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  Program program = new_program();
  program.limits.positions = 600;
  EXPECT_NO_FAULTS(guess_faults(device(), decoder(program, {.layers = 1, .heads = 6, .window = 21}), 490));
}

TEST_P(Conformance, Fp8CacheWithGuesses) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  EXPECT_NO_FAULTS(guess_faults(device(), decoder(new_fp8_cache_program(), {.layers = 1, .head_dim = 128}), 110));
}

constexpr DeltaShape kDelta{};

TEST_P(Conformance, GuessesRollARecurrentStateBack) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  Program program = new_program();
  const OctavoCacheLayer cache{program.add_cache_group(8, 1, 64), 0};
  const int mixed = program.linear(program.delta_rule(program.embed(kDelta.width()), kDelta), 4 * 64);
  const int attended = program.attention(program.rope_store(mixed, cache, {.pairs = 32}), cache);
  program.set_logits(program.linear(program.select(attended), kVocabulary));
  program.finish();
  EXPECT_NO_FAULTS(guess_faults(device(), program, 9));
}

TEST_P(Conformance, GuessesFollowDrawsThatAreStillInFlight) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  const Program program = decoder(new_program(), {.layers = 1});
  Runner runner(device(), program, 200);
  Sequence& plain = runner.admit(random_tokens(10, 1), seeded(1));
  for (int step = 0; step < 30; ++step) runner.run({{&plain, step == 0 ? 10 : 1}});

  Sequence& guessing = runner.admit(random_tokens(10, 1), seeded(1));
  const int depth = device().info().max_steps_in_flight;
  int steps = 0;
  for (const int guesses : {0, 4, 1, 0, 7, 2}) {
    if (steps++ >= depth) runner.retire();
    const int count = guessing.length == 0 ? 10 : 1;
    const auto truth = plain.tokens.begin() + guessing.length + count;
    runner.submit({{.sequence = &guessing, .count = count, .guesses = {truth, truth + guesses}}});
  }
  for (int step = 0; step < depth; ++step) runner.retire();
  EXPECT_EQ(guessing.tokens, Tokens(plain.tokens.begin(), plain.tokens.begin() + 30));
  EXPECT_NO_FAULTS(differences(program, plain, guessing));
}

// As a draft model's sequence does. The tokens that it takes back are NaNs, and it goes on by one token or by several.
TEST_P(Conformance, RewindsOverwriteKeysAndValues) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  for (const Program& program : {decoder(new_program()), decoder(new_fp8_cache_program(), {.window = 21})}) {
    Runner runner(device(), program, 600);
    runner.poison();
    const Tokens tokens = random_tokens(301, 1);
    Sequence& plain = runner.admit(tokens);
    runner.run_in_chunks(plain, 60, 300);
    Sequence& rewound = runner.admit(tokens);
    for (const auto& [length, astray] : {std::pair{0, 3}, {5, 1}, {15, 2}, {32, 5}, {45, 40}, {127, 9}, {250, 20}}) {
      runner.run_in_chunks(rewound, 50, length);
      std::fill_n(rewound.tokens.begin() + length, astray, kPoison);
      runner.submit({{&rewound, astray, 0}});
      runner.retire();
      rewound.tokens = tokens;
      Runner::rewind(rewound, length);
      runner.run_in_chunks(rewound, 1 + length % 2, length + 4);
    }
    runner.run_in_chunks(rewound, 50, 300);
    EXPECT_NO_FAULTS(differences(program, plain, rewound));
  }
}

TEST_P(Conformance, ARewindToTheStartClearsTheRecurrentState) {
  REQUIRE_ABILITY(guesses);
  REQUIRE_THE_RULE();
  Program program = new_program();
  const int value = program.delta_rule(program.embed(kDelta.width()), kDelta);
  program.finish();
  Runner runner(device(), program, 100);
  Sequence& plain = runner.admit(random_tokens(22, 1));
  runner.run({{&plain, 21}});
  Sequence& rewound = runner.admit(random_tokens(22, 2));
  runner.run({{&rewound, 18}});
  Runner::rewind(rewound, 0);
  rewound.tokens = plain.tokens;
  runner.run({{&rewound}});
  runner.run({{&rewound, 20}});
  EXPECT_EQ(rewound.rows[value][20].numbers, plain.rows[value][20].numbers);
}

TEST_P(Conformance, RewindsLeaveTheSamplingCounts) {
  REQUIRE_ABILITY(guesses);
  const Program program = decoder(new_program(), {.layers = 1});
  Runner runner(device(), program, 100);
  Sequence& sequence =
      runner.admit(random_tokens(10, 1), {.sampling = {.top_p = 1, .repetition_penalty = 1, .presence_penalty = 1000}});
  runner.run({{&sequence, 10}});
  // Each draw from the same logits is penalised from then on, and so the next best follows it.
  for (int rank = 2; rank <= 4; ++rank) {
    sequence.tokens.pop_back();
    Runner::rewind(sequence, 9);
    runner.run({{&sequence}});
    EXPECT_EQ(sequence.answers[9].answer.rank, rank);
  }
}

}  // namespace
}  // namespace octavo::conformance
