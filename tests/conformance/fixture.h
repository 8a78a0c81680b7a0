#pragma once

#include <gtest/gtest.h>

#include <string>

#include "conformance/harness/checks.h"
#include "conformance/harness/workloads.h"

// For the checks of checks.h.
#define EXPECT_NO_FAULTS(check) EXPECT_TRUE(::octavo::conformance::is_empty(check))

#define REQUIRE_THE_RULE() \
  if (device().info().keeps_rule == 0) GTEST_SKIP() << "the device does not claim to keep the rule"

#define SKIP_ON_THE_HOST() \
  if (device().info().is_host != 0) GTEST_SKIP() << "too slow for the host's processors"

namespace octavo::conformance {

testing::AssertionResult is_empty(const std::string& faults);

struct Target {
  std::string backend;
  OctavoDType dtype;

  friend std::ostream& operator<<(std::ostream& out, const Target& target) {
    constexpr std::array kSuffixes{"_f32", "_f16", "_bf16"};
    return out << target.backend << kSuffixes[target.dtype];
  }
};

// Skips a back end that is not available, unless OCTAVO_REQUIRE_DEVICE names it.
class Conformance : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  const Device& device() const { return *device_; }
  Program new_program() const { return {device_->info(), GetParam().dtype}; }
  // Finishes the program, and checks run_row_counts against the reference.
  void expect_matches_reference(Program& program, int stride = 1) const;

 private:
  const Device* device_ = nullptr;
};

}  // namespace octavo::conformance
