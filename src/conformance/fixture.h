#pragma once

#include <gtest/gtest.h>

#include <string>

#include "conformance/harness/checks.h"
#include "conformance/harness/formats.h"
#include "conformance/harness/workloads.h"

// For the checks of checks.h.
#define EXPECT_NO_FAULTS(check) EXPECT_TRUE(::octavo::conformance::is_empty(check))

#define REQUIRE_THE_RULE() \
  if (device().info().keeps_rule == 0) GTEST_SKIP() << "the device does not promise batch invariance"

// For a field of OctavoDeviceInfo.
#define REQUIRE_ABILITY(ability) \
  if (device().info().ability == 0) GTEST_SKIP() << "the device does not take " #ability

#define SKIP_ON_THE_HOST() \
  if (device().info().is_host != 0) GTEST_SKIP() << "too slow for the host's processors"

namespace octavo::conformance {

testing::AssertionResult is_empty(const std::string& faults);

struct Target {
  std::string backend;
  OctavoDType dtype;
  Scheme scheme;  // For the tests that run once for each.

  friend std::ostream& operator<<(std::ostream& out, const Target& target) {
    constexpr std::array kSuffixes{"_f32", "_f16", "_bf16"};
    return out << target.backend << kSuffixes[target.dtype];
  }
};

// One for each dtype that the device declares.
std::vector<Target> targets(Scheme scheme = {});
inline constexpr testing::PrintToStringParamName kTargetName;

class Conformance : public testing::TestWithParam<Target> {
 protected:
  static const Device& device() { return subject()->device; }
  static Program new_program() { return {device().info(), GetParam().dtype}; }
  static Formats formats_of(Scheme scheme) {
    return conformance::formats_of(scheme, device().info(), GetParam().dtype);
  }
  static Program new_fp8_cache_program();
  // Finishes the program, and checks run_row_counts against the reference.
  static void expect_matches_reference(Program& program, int stride = 1);
};

// Skips a scheme whose inputs the device does not ask for.
class ForEachScheme : public Conformance {
 protected:
  void SetUp() override;

  const Formats& formats() const { return formats_; }
  // They come round again.
  const OctavoFormat& format_at(size_t index) const { return formats_[index % formats_.size()]; }

 private:
  Formats formats_;
};

}  // namespace octavo::conformance
