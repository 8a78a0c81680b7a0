#include "conformance/fixture.h"

#include <cstdlib>

namespace octavo::conformance {
namespace {

// Opening a GPU is slow, so the tests share it.
class Devices : public testing::Environment {
 public:
  const Device& open(const std::string& name) { return open_.try_emplace(name, name).first->second; }
  void TearDown() override { open_.clear(); }

 private:
  std::map<std::string, Device> open_;
};

auto* const kDevices = static_cast<Devices*>(testing::AddGlobalTestEnvironment(new Devices));

}  // namespace

std::vector<Target> targets(Scheme scheme) {
  std::vector<Target> all;
  for (const char* backend : {"cpu", "cuda"}) {
    for (const OctavoDType dtype : {OCTAVO_BF16, OCTAVO_F16, OCTAVO_F32}) all.push_back({backend, dtype, scheme});
  }
  return all;
}

testing::AssertionResult is_empty(const std::string& faults) {
  return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << '\n' << faults;
}

void Conformance::SetUp() {
  const std::string& backend = GetParam().backend;
  try {
    device_ = &kDevices->open(backend);
  } catch (const Unavailable& reason) {
    const char* required = std::getenv("OCTAVO_REQUIRE_DEVICE");
    if (required != nullptr && required == backend) FAIL() << backend << " is required: " << reason.what();
    GTEST_SKIP() << backend << " is not available: " << reason.what();
  }
  if ((device_->info().dtypes >> GetParam().dtype & 1) == 0) GTEST_SKIP() << backend << " does not declare this dtype";
}

Program Conformance::new_fp8_cache_program() const {
  Program program = new_program();
  program.cache_packing = OCTAVO_FP8;
  return program;
}

void Conformance::expect_matches_reference(Program& program, int stride) const {
  program.finish();
  Runner runner(device(), program, row_count_capacity(program));
  run_row_counts(runner);
  EXPECT_NO_FAULTS(value_faults(runner, stride));
}

void ForEachScheme::SetUp() {
  Conformance::SetUp();
  if (IsSkipped() || HasFailure()) return;
  formats_ = formats_of(GetParam().scheme);
  if (formats_.empty()) GTEST_SKIP() << "the device does not ask for these inputs";
}

INSTANTIATE_TEST_SUITE_P(Backend, Conformance, testing::ValuesIn(targets()), kTargetName);

}  // namespace octavo::conformance
