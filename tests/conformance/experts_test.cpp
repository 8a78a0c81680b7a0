// OctavoExperts: routing, packing, and the rule however the rows fall among the experts.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr Mixture kPlain{.hidden = 96};
constexpr Mixture kPacked{
    .hidden = 96, .count = 32, .chosen = 4, .biases = true, .limit = 1.5F, .packing = OCTAVO_MXFP4};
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

TEST_P(Conformance, PackedExperts) {
  Program program = new_program();
  program.experts(program.embed(96), kPacked);
  program.experts(program.embed(128), {.hidden = 128, .packing = OCTAVO_MXFP4});
  program.experts(program.embed(32), {.hidden = 288, .count = 4, .shared = 1, .packing = OCTAVO_MXFP4});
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
                  {.hidden = 32, .count = 16, .chosen = 16, .shared = 16, .packing = OCTAVO_MXFP4});
  program.finish();
  Runner runner(device(), program, 2000);
  EXPECT_NO_FAULTS(rule_faults(runner, 800, {3}, 1));
}

TEST_P(Conformance, ExpertsBesideRowsOfNans) {
  Program program = new_program();
  for (const Mixture& mixture : {kPlain, kPacked, kShared}) program.experts(program.embed(64), mixture);
  program.finish();
  Runner runner(device(), program, 400);
  Sequence& sound = runner.admit(random_tokens(100, 1));
  Sequence& poisoned = runner.admit(Tokens(100, kPoison));
  for (const int count : {1, 3, 60}) runner.run({{&poisoned, count}, {&sound, count}});
  poisoned.rows.clear();
  EXPECT_NO_FAULTS(value_faults(runner));
}

TEST_P(Conformance, MeasuresExpertsThatWouldNotFitAndKeepsThemPacked) {
  for (const OctavoPacking packing : {OCTAVO_PLAIN, OCTAVO_MXFP4}) {
    Program program = new_program();
    program.experts(program.embed(4096), {.hidden = 16'384, .count = 256, .packing = packing});
    program.finish();
    const double element =
        packing == OCTAVO_MXFP4 ? 17.0 / 32 : static_cast<double>(size_of(base_dtype(program.dtype)));
    const double bytes = 256.0 * 3 * 4096 * 16'384 * element;
    const auto measured = static_cast<double>(measure(device(), program).weight_bytes);
    EXPECT_GE(measured, bytes);
    EXPECT_LE(measured, 1.15 * bytes);
  }
}

std::string large_faults(const Device& device, Program program, int width, const Mixture& mixture) {
  program.limits.tokens = program.limits.positions = 2100;
  program.experts(program.embed(width), mixture);
  program.finish();
  Runner runner(device, program, 5000);
  const std::string faults = prompt_faults(runner, 2100, 350);
  return device.info().keeps_rule == 0 ? faults : faults + rule_faults(runner, 2100, {1, 8, 64, 500}, 20);
}

TEST_P(Conformance, LargePackedExpertsOfGptOss) {
  SKIP_ON_THE_HOST();
  EXPECT_NO_FAULTS(
      large_faults(device(), new_program(), 2880,
                   {.hidden = 2880, .count = 32, .chosen = 4, .biases = true, .limit = 2, .packing = OCTAVO_MXFP4}));
}

TEST_P(Conformance, LargeExpertsOfQwen) {
  SKIP_ON_THE_HOST();
  EXPECT_NO_FAULTS(
      large_faults(device(), new_program(), 2048, {.hidden = 768, .count = 128, .chosen = 8, .shared = 1}));
}

}  // namespace
}  // namespace octavo::conformance
