// Linears with packed weights. Every test runs for each scheme, as in PackedInt4/Quantized.Linears/cpu_bf16.

#include "conformance/fixture.h"
#include "conformance/harness/inputs.h"

namespace octavo::conformance {
namespace {

class Quantized : public ForEachScheme {
 protected:
  // One in each format, and every other one with a bias.
  void add_linears(Program& program, int table, int width) const {
    for (size_t i = 0; i < formats().size(); ++i)
      program.linear(program.embed_from(table), width, (i + table) % 2 == 0, format_at(i));
  }
};

int add_feed_forward(Program& program, int in, int hidden, const OctavoFormat& up, const OctavoFormat& down) {
  const int gated = program.activation(program.linear(in, 2 * hidden, false, up), OCTAVO_SILU, true);
  return program.linear(gated, program.values[in].width, false, down);
}

TEST_P(Quantized, SingleElements) {
  Program program = new_program();
  add_linears(program, add_one_hot_table(program, 256), 128);
  add_linears(program, add_one_hot_table(program, 160), 24);
  expect_matches_reference(program, 3);
}

TEST_P(Quantized, Linears) {
  Program program = new_program();
  for (const auto& [depth, width] : {std::pair{128, 64}, {256, 128}, {1024, 64}})
    add_linears(program, add_uneven_table(program, depth), width);
  expect_matches_reference(program, 7);
}

TEST_P(Quantized, RaggedShapes) {
  Program program = new_program();
  for (const auto& [depth, width] : {std::pair{32, 8}, {96, 200}, {576, 72}, {2880, 24}})
    add_linears(program, add_uneven_table(program, depth), width);
  expect_matches_reference(program, 13);
}

TEST_P(Quantized, ExtremeNumbers) {
  Program program = new_program();
  for (const int depth : {128, 1056}) {
    const int table = add_extreme_table(program, depth);
    for (const OctavoFormat& packed : formats())
      program.linear_from(program.embed_from(table), program.keep(extreme_weight(16, depth, program.dtype, packed)));
  }
  expect_matches_reference(program, 7);
}

TEST_P(Quantized, Heads) {
  for (size_t i = 0; i < 4; ++i) {
    Program program = new_program();
    const int table = add_uneven_table(program, i < 2 ? 256 : 96);
    program.linear(program.select(program.embed_from(table)), 40, true, format_at(i + 1));
    program.set_logits(program.linear(program.select(program.embed_from(table)), kVocabulary, i % 2 == 1, format_at(i)),
                       i == 1 ? 2 : 0);
    expect_matches_reference(program, 13);
  }
}

TEST_P(Quantized, BeforeActivations) {
  Program program = new_program();
  const int even = add_uneven_table(program, 128);
  const int ragged = add_uneven_table(program, 96);
  for (size_t i = 0; i < formats().size(); ++i) {
    program.activation(program.linear(program.embed_from(even), 2 * 128, false, format_at(i)), OCTAVO_SILU, true);
    const auto kind = static_cast<OctavoActivationKind>(i % 4);
    program.activation(program.linear(program.embed_from(ragged), 2 * 40, true, format_at(i)), kind, i % 4 < 3);
  }
  program.activation(program.linear(program.embed_from(even), 2 * 192, false, format_at(0)), OCTAVO_GELU_TANH, true);
  expect_matches_reference(program, 7);
}

// A back end may round an input in the op that writes it.
TEST_P(Quantized, AfterOtherOps) {
  Program program = new_program();
  const int even = add_uneven_table(program, 256);
  const int ragged = add_uneven_table(program, 160);
  for (size_t i = 0; i < std::min<size_t>(formats().size(), 4); ++i) {
    const auto add_linear = [&](int in) { program.linear(in, 64, false, format_at(i)); };
    const int residual = program.embed_from(even, 0.5F);
    add_linear(program.norm(program.embed_from(even), residual, OCTAVO_NORM_RMS, false).out);
    add_linear(program.norm(program.embed_from(ragged), OCTAVO_NONE, OCTAVO_NORM_LAYER, true).out);
    add_linear(program.activation(program.embed_from(even), OCTAVO_SILU, true));
    add_linear(program.activation(program.embed_from(ragged), OCTAVO_GELU, false));
    add_feed_forward(program, program.embed_from(even), i < 2 ? 256 : 96, format_at(i), format_at(i));
    const OctavoCacheLayer cache{program.add_cache_group(1, 1, 64), 0};
    add_linear(program.attention(program.rope_store(program.embed(4 * 64), cache, {}), cache));
  }
  expect_matches_reference(program, 13);
}

TEST_P(Quantized, AfterAGather) {
  Program program = new_program();
  const int table = add_uneven_table(program, 200);
  for (const size_t i : {0, 1})
    program.linear(program.gather(program.embed_from(table), OCTAVO_NONE, 256), 64, false, format_at(i));
  expect_matches_reference(program, 13);
}

TEST_P(Quantized, InputsWithSeveralReaders) {
  Program program = new_program();
  const int table = add_uneven_table(program, 256);
  const auto normed = [&] { return program.norm(program.embed_from(table), OCTAVO_NONE, OCTAVO_NORM_RMS, false).out; };
  const auto gated = [&] {
    return program.activation(program.linear(program.embed_from(table), 2 * 256, false, format_at(0)), OCTAVO_SILU,
                              true);
  };
  for (const int in : {normed(), gated()}) {
    for (const size_t i : {0, 1, 2, 3, 0}) program.linear(in, 32, false, format_at(i));
  }
  for (const int in : {normed(), gated()}) {
    program.linear(in, 32, false, format_at(0));
    program.linear(in, 32);
    program.select(in);
  }
  const int in = normed();
  for (const size_t i : {1, 0}) program.linear(in, 32, false, format_at(i));
  expect_matches_reference(program, 13);
}

TEST_P(Quantized, BesideRowsOfNans) {
  Program program = new_program();
  add_linears(program, add_uneven_table(program, 160), 40);
  program.finish();
  EXPECT_NO_FAULTS(faults_beside_nans(device(), program));
}

TEST_P(Quantized, KeepTheRule) {
  REQUIRE_THE_RULE();
  Program program = new_program();
  program.limits.tokens = program.limits.positions = 530;
  add_linears(program, add_uneven_table(program, 416), 40);
  const int deep = add_uneven_table(program, 2048);
  for (const size_t i : {0, 1}) program.linear(program.embed_from(deep), 64, false, format_at(i));
  program.finish();
  Runner runner(device(), program, 1500);
  EXPECT_NO_FAULTS(row_count_faults(runner, 530, 100));
}

TEST_P(Quantized, DecodersKeepTheRule) {
  REQUIRE_THE_RULE();
  for (const DecoderShape& shape : {DecoderShape{.layers = 1, .width = 128, .hidden = 256, .format = format_at(0)},
                                    DecoderShape{.width = 96, .hidden = 160, .format = format_at(1)}}) {
    Program program = new_program();
    add_decoder(program, shape);
    program.finish();
    Runner runner(device(), program, 1000);
    EXPECT_NO_FAULTS(rule_faults(runner, 129, {1, 17}, 12));
  }
}

TEST_P(Quantized, KeepTheRuleAtAnyThreadCount) {
  REQUIRE_THE_RULE();
  if (device().info().is_host == 0) GTEST_SKIP() << "the device does not compute on host threads";
  Program program = new_program();
  add_linears(program, add_uneven_table(program, 288), 328);
  program.finish();
  std::vector<Sequence> runs;
  for (const int threads : {1, 3}) {
    const Device threaded(GetParam().backend, threads);
    Runner runner(threaded, program, 100);
    Sequence& sequence = runner.admit(random_tokens(72, 1));
    for (const int count : {70, 1}) runner.run({{&sequence, count}});
    runs.push_back(sequence);
  }
  EXPECT_NO_FAULTS(differences(program, runs[0], runs[1]));
}

TEST_P(Quantized, StayPacked) {
  constexpr int kRows = 1 << 20, kDepth = 1024;
  for (const size_t i : {0, 1}) {
    Program program = new_program();
    program.linear(program.select(program.embed(kDepth)), kRows, false, format_at(i));
    program.finish();
    const OctavoWeight weight = program.weights[1].view();
    const OctavoRowLayout row = octavo_row_layout(weight.format, weight.dtype, kDepth);
    const uint64_t measured = measure(device(), program).weight_bytes;
    EXPECT_GE(measured, kRows * row.scales_at) << describe(weight.format);
    EXPECT_LE(measured, kRows * row.bytes / 100 * 115) << describe(weight.format);
  }
}

TEST_P(Quantized, LargeLinearsOfLlama) {
  SKIP_ON_THE_HOST();
  for (const size_t i : {0, 1}) {
    Program program = new_program();
    program.limits.tokens = program.limits.positions = 2600;
    const int table = add_uneven_table(program, 4096);
    program.linear(program.embed_from(table), 6144, false, format_at(i));
    program.linear(program.embed_from(table), 4096, false, format_at(i));
    program.linear(program.embed(14'336), 4096, false, format_at(i));
    const int normed = program.norm(program.embed_from(table), OCTAVO_NONE, OCTAVO_NORM_RMS, false).out;
    add_feed_forward(program, normed, 14'336, format_at(i), format_at(i));
    program.finish();
    Runner runner(device(), program, 6000);
    EXPECT_NO_FAULTS(row_count_faults(runner, 2600, 173));
  }
}

INSTANTIATE_TEST_SUITE_P(PackedInt4, Quantized, testing::ValuesIn(targets(Scheme::kInt4)), kTargetName);
INSTANTIATE_TEST_SUITE_P(PackedInt8, Quantized, testing::ValuesIn(targets(Scheme::kInt8)), kTargetName);
INSTANTIATE_TEST_SUITE_P(PackedFp8, Quantized, testing::ValuesIn(targets(Scheme::kFp8)), kTargetName);
INSTANTIATE_TEST_SUITE_P(RoundedFp8, Quantized, testing::ValuesIn(targets(Scheme::kFp8Inputs)), kTargetName);
INSTANTIATE_TEST_SUITE_P(RoundedInt8, Quantized, testing::ValuesIn(targets(Scheme::kInt8Inputs)), kTargetName);
INSTANTIATE_TEST_SUITE_P(RoundedGroups, Quantized, testing::ValuesIn(targets(Scheme::kInt8InputGroups)), kTargetName);

}  // namespace
}  // namespace octavo::conformance
