// OctavoExperts: routing, packing, and the rule however the rows fall among the experts.

#include "conformance/fixture.h"
#include "conformance/harness/inputs.h"

namespace octavo::conformance {
namespace {

constexpr OctavoFormat kMxfp4{OCTAVO_MXFP4};
constexpr Mixture kPlain{.hidden = 96};
constexpr Mixture kPacked{
    .hidden = 96, .count = 32, .chosen = 4, .biases = true, .limit = 1.5F, .up = kMxfp4, .down = kMxfp4};
constexpr Mixture kShared{.count = 60, .chosen = 6, .shared = 1, .renormalise = false};

TEST_P(Conformance, PlainExperts) {
  Program program = new_program();
  program.experts(program.embed(64), {});
  program.experts(program.embed(96), kPlain);
  program.experts(program.embed(32), {.hidden = 160, .count = 3, .chosen = 1, .renormalise = false});
  program.experts(program.embed(128), {.hidden = 32, .count = 5, .chosen = 5});
  program.experts(program.select(program.embed(64)), {.hidden = 128});
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, ExpertsWithBiasesAndLimits) {
  Program program = new_program();
  program.experts(program.embed(64), {.biases = true});
  program.experts(program.embed(96), {.hidden = 32, .biases = true, .limit = 1.5F});
  program.experts(program.embed(64, 60), {.limit = 7});  // Exponentials overflow.
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, Mxfp4Experts) {
  Program program = new_program();
  program.experts(program.embed(96), kPacked);
  program.experts(program.embed(128), {.hidden = 128, .up = kMxfp4, .down = kMxfp4});
  program.experts(program.embed(32), {.hidden = 288, .count = 4, .shared = 1, .up = kMxfp4, .down = kMxfp4});
  program.experts(program.select(program.embed(64)), kPacked);
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, SharedAndManyExperts) {
  Program program = new_program();
  program.experts(program.embed(64), kShared);
  program.experts(program.embed(64), {.hidden = 32, .count = 4, .shared = 2, .biases = true});
  program.experts(program.embed(64), {.hidden = 32, .count = 128, .chosen = 8});
  program.experts(program.embed(64), {.hidden = 32, .count = 256, .chosen = 8, .shared = 1});
  program.experts(program.embed(32), {.hidden = 32, .count = 512, .chosen = 10, .shared = 1});
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, TiesBetweenExpertsGoToTheLowest) {
  Program program = new_program();
  const auto add_router = [&](const Mixture& mixture) -> std::vector<float>& {
    return program.weights[program.writer(program.experts(program.embed(64), mixture)).experts.router].data;
  };
  std::ranges::fill(add_router({.count = 70, .chosen = 3}), 0.0F);
  // Each row of the router comes three times, so the second best three compete for one place.
  std::vector<float>& router = add_router({.count = 39, .chosen = 4, .renormalise = false});
  for (size_t i = router.size() / 3; i < router.size(); ++i) router[i] = router[i - router.size() / 3];
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, EveryRowGoesToTheSameExperts) {
  Program program = new_program();
  enlarge(program);
  for (const Mixture& mixture : {Mixture{.hidden = 32, .chosen = 1, .biases = true}, kPacked}) {
    const OctavoExperts op = program.writer(program.experts(program.embed(64), mixture)).experts;
    std::fill_n(program.weights[op.router_bias].data.rbegin(), op.chosen, 16.0F);
  }
  expect_matches_reference(program, 7);
}

TEST_P(Conformance, ExpertsBetweenNorms) {
  Program program = new_program();
  for (const Mixture& mixture : {kPlain, kPacked, kShared}) {
    const int residual = program.embed(128);
    const Normed first = program.norm(program.embed(128), residual, OCTAVO_NORM_RMS, false);
    program.norm(program.experts(first.out, mixture), first.sum, OCTAVO_NORM_RMS, false);
  }
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, ExpertsKeepTheRule) {
  REQUIRE_THE_RULE();
  Program program = new_program();
  program.limits.tokens = program.limits.positions = 2100;
  for (const Mixture& mixture : {kPlain, kPacked, kShared})
    program.experts(program.norm(program.embed(96), OCTAVO_NONE, OCTAVO_NORM_RMS, false).out, mixture);
  program.finish();
  Runner runner(device(), program, 5000);
  EXPECT_NO_FAULTS(rule_faults(runner, 2100, {1, 2, 9, 129}, 20));
}

// So many assignments of such wide rows that a back end may take the step in parts.
TEST_P(Conformance, LargeStepOfExpertsKeepsTheRule) {
  REQUIRE_THE_RULE();
  Program program = new_program();
  program.limits.tokens = program.limits.positions = 800;
  program.experts(program.embed(2880),
                  {.hidden = 32, .count = 16, .chosen = 16, .shared = 16, .up = kMxfp4, .down = kMxfp4});
  program.finish();
  Runner runner(device(), program, 2000);
  EXPECT_NO_FAULTS(rule_faults(runner, 800, {3}, 1));
}

TEST_P(Conformance, ExpertsBesideRowsOfNans) {
  Program program = new_program();
  for (const Mixture& mixture : {kPlain, kPacked, kShared}) program.experts(program.embed(64), mixture);
  program.finish();
  EXPECT_NO_FAULTS(faults_beside_nans(device(), program));
}

// Too many to load, and kept as they come.
void expect_footprint(const Device& device, Program program, const OctavoFormat& packed) {
  program.experts(program.embed(4096), {.hidden = 16'384, .count = 256, .up = packed, .down = packed});
  const OctavoExperts op = program.ops.back().experts;
  program.finish();
  uint64_t least = 0;
  uint64_t bytes = 0;
  for (const int stack : {op.up, op.down}) {
    const OctavoWeight weight = program.weights[stack].view();
    const OctavoRowLayout row = octavo_row_layout(packed, weight.dtype, weight.columns);
    least += weight.rows * (packed.packing <= OCTAVO_MXFP4 ? row.bytes : row.scales_at);
    bytes += weight.rows * row.bytes;
  }
  const uint64_t measured = measure(device, program).weight_bytes;
  EXPECT_GE(measured, least) << describe(packed);
  EXPECT_LE(measured, bytes / 100 * 115) << describe(packed);
}

TEST_P(Conformance, MeasuresExpertsThatWouldNotFitAndKeepsThemPacked) {
  for (const OctavoFormat& packed : {OctavoFormat{}, kMxfp4}) expect_footprint(device(), new_program(), packed);
}

std::string large_faults(const Device& device, Program program, int width, const Mixture& mixture) {
  program.limits.tokens = program.limits.positions = 2100;
  program.experts(program.embed(width), mixture);
  program.finish();
  Runner runner(device, program, 5000);
  const std::string faults = prompt_faults(runner, 2100, 350);
  return device.info().keeps_rule == 0 ? faults : faults + rule_faults(runner, 2100, {1, 8, 64, 500}, 20);
}

TEST_P(Conformance, LargeMxfp4ExpertsOfGptOss) {
  SKIP_ON_THE_HOST();
  EXPECT_NO_FAULTS(large_faults(
      device(), new_program(), 2880,
      {.hidden = 2880, .count = 32, .chosen = 4, .biases = true, .limit = 2, .up = kMxfp4, .down = kMxfp4}));
}

TEST_P(Conformance, LargeExpertsOfQwen) {
  SKIP_ON_THE_HOST();
  EXPECT_NO_FAULTS(
      large_faults(device(), new_program(), 2048, {.hidden = 768, .count = 128, .chosen = 8, .shared = 1}));
}

// Every test runs for each scheme that experts may have, as in PackedExpertsInt4/Experts.EachFormat/cpu_bf16.
class Experts : public ForEachScheme {};

TEST_P(Experts, EachFormat) {
  Program program = new_program();
  const int even = add_uneven_table(program, 256);
  const int ragged = add_uneven_table(program, 160);
  for (const OctavoFormat& packed : formats()) {
    program.experts(program.embed_from(even), {.hidden = 128, .count = 4, .chosen = 1, .up = packed, .down = packed});
    program.experts(program.embed_from(ragged),
                    {.hidden = 96, .chosen = 1, .biases = true, .up = packed, .down = packed});
  }
  expect_matches_reference(program, 29);
}

TEST_P(Experts, SharedManyAndLimited) {
  Program program = new_program();
  const OctavoFormat& packed = format_at(1);
  program.experts(program.embed(32), {.hidden = 288, .count = 4, .shared = 1, .up = packed, .down = packed});
  program.experts(program.embed(64), {.hidden = 32, .count = 128, .chosen = 8, .up = packed, .down = packed});
  program.experts(program.select(program.embed(96)), {.biases = true, .limit = 1.5F, .up = packed, .down = packed});
  expect_matches_reference(program, 13);
}

TEST_P(Experts, UnlikeUpAndDown) {
  Program program = new_program();
  const OctavoFormat other{GetParam().scheme == Scheme::kFp8 ? OCTAVO_INT4 : OCTAVO_FP8, 128};
  for (const OctavoFormat& unlike : {format_at(1), format_at(6), other, OctavoFormat{}}) {
    program.experts(program.embed(160), {.chosen = 1, .up = format_at(0), .down = unlike});
    program.experts(program.embed(64), {.hidden = 160, .chosen = 1, .up = unlike, .down = format_at(0)});
  }
  expect_matches_reference(program, 29);
}

TEST_P(Experts, Ordered) {
  Program program = new_program();
  program.experts(program.embed_from(add_uneven_table(program, 256)),
                  {.up = format_at(0), .down = format_at(0), .ordered_width = 256});
  program.experts(program.embed(96),
                  {.shared = 1, .biases = true, .up = format_at(1), .down = format_at(1), .ordered_width = 96});
  expect_matches_reference(program, 13);
}

TEST_P(Experts, OrderedWithPadding) {
  Program program = new_program();
  program.experts(program.embed(96), {.up = format_at(0), .down = format_at(0), .ordered_width = 160});
  expect_matches_reference(program, 13);
}

TEST_P(Experts, KeepTheRuleBesideNans) {
  Program program = new_program();
  program.limits.tokens = program.limits.positions = 1200;
  program.experts(program.embed(256), {.hidden = 32, .count = 4, .up = format_at(0), .down = format_at(0)});
  program.experts(
      program.embed(96),
      {.hidden = 96, .count = 16, .shared = 1, .up = format_at(1), .down = format_at(1), .ordered_width = 96});
  program.finish();
  EXPECT_NO_FAULTS(faults_beside_nans(device(), program));
  Runner runner(device(), program, 3000);
  EXPECT_NO_FAULTS(row_count_faults(runner, 1200, 100));
}

TEST_P(Experts, StayPacked) { expect_footprint(device(), new_program(), format_at(1)); }

TEST_P(Experts, LargeOfQwen) {
  SKIP_ON_THE_HOST();
  Program program = new_program();
  program.limits.tokens = program.limits.positions = 2600;
  for (const size_t i : {0, 1})
    program.experts(program.embed(2048),
                    {.hidden = 768, .count = i == 0 ? 128 : 16, .chosen = 8, .up = format_at(i), .down = format_at(i)});
  program.finish();
  Runner runner(device(), program, 6000);
  EXPECT_NO_FAULTS(row_count_faults(runner, 2600, 173));
}

INSTANTIATE_TEST_SUITE_P(PackedExpertsInt4, Experts, testing::ValuesIn(targets(Scheme::kInt4)), kTargetName);
INSTANTIATE_TEST_SUITE_P(PackedExpertsInt8, Experts, testing::ValuesIn(targets(Scheme::kInt8)), kTargetName);
INSTANTIATE_TEST_SUITE_P(PackedExpertsFp8, Experts, testing::ValuesIn(targets(Scheme::kFp8)), kTargetName);
INSTANTIATE_TEST_SUITE_P(RoundedExperts, Experts, testing::ValuesIn(targets(Scheme::kInt8InputGroups)), kTargetName);

}  // namespace
}  // namespace octavo::conformance
