// Draws and logprobs against their specification in backend.h.

#include <limits>

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Logits that are `offsets`, plus a part of about this spread that depends on the last token.
Program logits_program(Program program, const std::vector<float>& offsets, float spread) {
  const int vocabulary = static_cast<int>(offsets.size());
  program.limits.top_logprobs = std::min(vocabulary, 20);
  const int in = program.select(program.embed_from(program.add_weight(vocabulary, 8, spread)));
  const int weight = program.add_weight(vocabulary, 8, 0.35F);
  const int bias = program.add_weight(1, vocabulary, 0);
  program.weights[bias].data = offsets;
  program.set_logits(program.linear_from(in, weight, bias));
  program.finish();
  return program;
}

// Whole numbers below `levels`, so that many tie.
std::vector<float> tied_logits(int vocabulary, int levels) {
  Random random(1);
  std::vector<float> logits(vocabulary);
  for (float& logit : logits) logit = static_cast<float>(random.between(0, levels - 1));
  return logits;
}

Settings filter(float temperature, float min_p = 0, int top_k = 0, float top_p = 1) {
  return {.sampling = {
              .temperature = temperature, .min_p = min_p, .top_k = top_k, .top_p = top_p, .repetition_penalty = 1}};
}

std::vector<Settings> filters() {
  return {filter(0),
          filter(0, 0.5F, 3, 0.5F),
          filter(1),
          filter(0.3F),
          filter(5),
          filter(1e6F),
          filter(1e-6F),
          filter(1e-30F, 0, 5, 0.9F),
          filter(2e-38F),
          filter(1, 0.05F),
          filter(2, 0.6F),
          filter(1, 1),
          filter(1, 0, 1),
          filter(9, 0, 2),
          filter(9, 0, 7),
          filter(3, 0, 50),
          filter(3, 0, 1500),
          filter(1, 0, 1'000'000),
          filter(1, 0, 0, 1e-9F),
          filter(1, 0, 0, 0.13F),
          filter(0.7F, 0, 0, 0.9F),
          filter(4, 0, 0, 0.53F),
          filter(1, 0, 0, 0.999F),
          filter(3, 0, 9, 0.6F),
          filter(2, 0.3F, 0, 0.7F),
          filter(2, 0.2F, 12, 0.8F)};
}

// Generates under all the settings at once, each from a prompt and a noise key of its own.
void generate(Runner& runner, std::vector<Settings> all, int steps) {
  const Program& program = runner.program();
  Random random(runner.sequences().size());
  std::vector<Piece> pieces;
  for (Settings& settings : all) {
    settings.sampling.noise_key = random.bits();
    Tokens prompt(3);
    for (int32_t& token : prompt) token = random.between(0, program.values[program.logits].width - 1);
    pieces.push_back({&runner.admit(prompt, settings), 3, random.between(1, 2)});
  }
  for (int step = 0; step < steps; ++step) {
    for (Piece& piece : pieces) {
      const int most = program.limits.top_logprobs;
      piece.top_logprobs = std::array{OCTAVO_NONE, 0, 1, most}[random.between(0, 3)];
    }
    random.shuffle(pieces);
    runner.run(pieces);
    for (Piece& piece : pieces) piece = {piece.sequence};
  }
  for (const Piece& piece : pieces) runner.release(*piece.sequence);
}

std::string generation_faults(const Device& device, const Program& program, const std::vector<Settings>& all,
                              int steps) {
  Runner runner(device, program, static_cast<int>(all.size()) * (steps + 3));
  generate(runner, all, steps);
  return answer_faults(runner);
}

TEST_P(Conformance, SamplerFilters) {
  for (const int vocabulary : {5, 37, 2053}) {
    const Program program = logits_program(new_program(), std::vector<float>(vocabulary), 3);
    EXPECT_NO_FAULTS(generation_faults(device(), program, filters(), vocabulary < 100 ? 40 : 10));
  }
}

TEST_P(Conformance, SamplerBreaksTiesByLowestId) {
  for (const auto& [vocabulary, levels] : {std::pair{37, 4}, {2053, 1}, {2053, 12}}) {
    const Program program = logits_program(new_program(), tied_logits(vocabulary, levels), 0);
    EXPECT_NO_FAULTS(generation_faults(device(), program, filters(), vocabulary < 100 ? 40 : 10));
  }
}

TEST_P(Conformance, SamplerSurvivesLogitsThatAreNotFinite) {
  std::vector<float> some(301);
  for (size_t i = 0; i < some.size(); ++i) some[i] = std::array{kNan, -kInfinity, -kNan, -8.0F, -kInfinity}[i % 5];
  std::vector<float> few(301, kNan);
  few[299] = few[70] = -30'000;
  std::vector<float> overflowed(301);
  overflowed[17] = overflowed[200] = kInfinity;
  for (const auto& offsets : {some, few, overflowed, std::vector(301, kNan), std::vector(301, -kInfinity)}) {
    EXPECT_NO_FAULTS(generation_faults(device(), logits_program(new_program(), offsets, 2), filters(), 4));
  }
}

TEST_P(Conformance, SamplerPenaltiesBiasesAndSuppression) {
  std::vector<Settings> all;
  for (const Settings& base : {filter(0), filter(0.8F, 0.02F, 9, 0.9F)}) {
    const auto add = [&]() -> Settings& { return all.emplace_back(base); };
    add();
    add().sampling.repetition_penalty = 3;
    add().sampling.repetition_penalty = 0.6F;
    add().sampling.frequency_penalty = 0.7F;
    add().sampling.frequency_penalty = -0.2F;
    add().sampling.presence_penalty = 2;
    add().biases = {{36, 2.5F}, {0, -100}, {7, 1}};
    for (const int drawn : {0, 2}) {
      Settings& everything = add();
      everything.sampling.repetition_penalty = 1.5F;
      everything.sampling.frequency_penalty = 0.9F;
      everything.sampling.presence_penalty = 1.1F;
      everything.sampling.suppress_until = 5 + drawn;
      everything.biases = {{11, 20}, {3, 4}, {20, -3}};
      everything.suppressed = {36, 11};
      everything.drawn = drawn;
    }
  }
  // Penalties treat the two signs differently.
  for (const float offset : {0.0F, -8.0F}) {
    const Program program = logits_program(new_program(), std::vector(37, offset), 1.5F);
    Runner runner(device(), program, 1000);
    // Each slot then goes to other settings, and must forget the earlier ones.
    for (int round = 0; round < 3; ++round) generate(runner, all, 30);
    EXPECT_NO_FAULTS(answer_faults(runner));
  }
}

TEST_P(Conformance, SamplerDrawsWithinMasks) {
  for (const int vocabulary : {37, 2053}) {
    std::vector<Settings> all = filters();
    Random random(2);
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].biases = {{0, 50}};
      if (i % 4 == 3) continue;
      all[i].mask.resize((vocabulary + 31) / 32);
      for (int count = std::array{1, 5, vocabulary}[i % 4]; count > 0; --count) {
        const int token = random.between(1, vocabulary - 1);
        all[i].mask[token / 32] |= 1U << token % 32;
      }
    }
    const Program program = logits_program(new_program(), std::vector<float>(vocabulary), 3);
    EXPECT_NO_FAULTS(generation_faults(device(), program, all, 6));
  }
}

TEST_P(Conformance, AStepMayRetireBetweenTheNextOnesTwoCalls) {
  if (device().info().max_steps_in_flight < 2) GTEST_SKIP() << "the device runs one step at a time";
  const Program program = logits_program(new_program(), std::vector<float>(32), 3);
  Runner runner(device(), program, 100);
  Sequence& sequence = runner.admit({4});
  sequence.settings.mask = {1U << 5};
  runner.submit({{&sequence}});
  for (int step = 0; step < 5; ++step) {
    runner.forward({{&sequence}});
    runner.retire();
    sequence.settings.mask = {2U << sequence.tokens.back()};
    runner.sample();
  }
  runner.retire();
  EXPECT_EQ(sequence.tokens, (Tokens{4, 5, 6, 7, 8, 9, 10}));
}

TEST_P(Conformance, SamplerCountsALongHistory) {
  const Program program = logits_program(new_program(), {9, 4, 0, 0, 0}, 0);
  Runner runner(device(), program, 400);
  Settings settings;
  settings.sampling.frequency_penalty = 1.0F / 32;
  Tokens tokens(100, 1);
  tokens.resize(400 - 8, 0);
  settings.drawn = 400 - 8 - 100;  // More than a byte counts.
  Sequence& sequence = runner.admit(tokens, settings, 400 - 9);
  for (int step = 0; step < 4; ++step) runner.run({{&sequence}});
  EXPECT_EQ(sequence.tokens.back(), 1);
  EXPECT_NO_FAULTS(answer_faults(runner));
}

TEST_P(Conformance, LargeVocabulary) {
  constexpr int kSize = 151'937;
  std::vector<Settings> all{filter(0),
                            filter(1),
                            filter(1, 0.01F),
                            filter(2, 0, 40),
                            filter(2, 0, 70'000),
                            filter(0.8F, 0, 0, 0.9F),
                            filter(1.5F, 0.001F, 3000, 0.6F),
                            filter(1, 0, 20)};
  all.back().sampling.repetition_penalty = 2;
  all.back().sampling.presence_penalty = 3;
  for (int token = kSize - 1; token > 0; token -= 149) all.back().biases.push_back({token, 12});
  for (const float spread : {0.0F, 4.0F}) {
    Program program = new_program();
    program.limits.slots = 8;
    program.limits.outputs = 16;
    EXPECT_NO_FAULTS(generation_faults(device(), logits_program(program, tied_logits(kSize, 3), spread), all, 2));
  }
}

TEST_P(Conformance, LargeSampleFollowsTheDistribution) {
  const std::vector<float> logits{2, -1, 0, 1, -3, 0.5F, 1.5F};
  const Program program = logits_program(new_program(), logits, 0);
  Runner runner(device(), program, 32 * 303);
  generate(runner, std::vector(32, filter(2, 0, 6)), 300);

  std::vector<double> counts(logits.size());
  for (const Sequence& sequence : runner.sequences()) {
    for (size_t i = sequence.prompt_count; i < sequence.tokens.size(); ++i) ++counts[sequence.tokens[i]];
  }
  EXPECT_EQ(counts[4], 0);
  double total = 0;
  for (const int token : {0, 1, 2, 3, 5, 6}) total += std::exp(logits[token] / 2);
  double chi_square = 0;
  for (const int token : {0, 1, 2, 3, 5, 6}) {
    const double expected = 32 * 300 * std::exp(logits[token] / 2) / total;
    chi_square += std::pow(counts[token] - expected, 2) / expected;
  }
  // With five degrees of freedom, chance exceeds this once in a thousand.
  EXPECT_LT(chi_square, 20.5) << testing::PrintToString(counts);
}

}  // namespace
}  // namespace octavo::conformance
