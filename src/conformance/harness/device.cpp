#include "conformance/harness/device.h"

#include <gtest/gtest.h>

namespace octavo::conformance {

Device::Device(const std::string& name, int threads, int local_rank, int local_ranks)
    : api_(&load_backend(name)), handle_(nullptr, api_->close) {
  const OctavoDeviceOptions options{
      .size = sizeof options, .threads = threads, .local_rank = local_rank, .local_ranks = local_ranks};
  OctavoDevice* device = nullptr;
  call("open", api_->open, &options, &device);
  handle_.reset(device);
  call("describe", api_->describe, device, &info_);
}

std::optional<Subject>& subject() {
  static std::optional<Subject> only;
  return only;
}

void leave_refused(const char* reason) {
  [&] {
    if (subject()->is_strict) FAIL() << "refused: " << reason;
    GTEST_SKIP() << "refused: " << reason;
  }();
  // GoogleTest takes this to mean that the outcome has been reported already.
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, reason});
}

}  // namespace octavo::conformance
