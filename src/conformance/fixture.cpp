#include "conformance/fixture.h"

namespace octavo::conformance {

std::vector<Target> targets(Scheme scheme) {
  std::vector<Target> all;
  for (const OctavoDType dtype : {OCTAVO_BF16, OCTAVO_F16, OCTAVO_F32}) {
    if ((subject()->device.info().dtypes >> dtype & 1) != 0) all.push_back({subject()->name, dtype, scheme});
  }
  return all;
}

testing::AssertionResult is_empty(const std::string& faults) {
  return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << '\n' << faults;
}

Program Conformance::new_fp8_cache_program() {
  Program program = new_program();
  program.cache_packing = OCTAVO_FP8;
  return program;
}

void Conformance::expect_matches_reference(Program& program, int stride) try {
  program.finish();
  Runner runner(device(), program, row_count_capacity(program));
  run_row_counts(runner);
  EXPECT_NO_FAULTS(value_faults(runner, stride));
} catch (const testing::AssertionException&) {
  return;  // It was refused, which has been reported. The test's other programs may not be.
}

void ForEachScheme::SetUp() {
  formats_ = formats_of(GetParam().scheme);
  if (formats_.empty()) GTEST_SKIP() << "the device does not ask for these inputs";
}

INSTANTIATE_TEST_SUITE_P(Backend, Conformance, testing::ValuesIn(targets()), kTargetName);

}  // namespace octavo::conformance
