#include "ascend/device.h"

#include <cstdio>
#include <string>
#include <thread>

#include "common/entry.h"

namespace octavo::ascend {
namespace {

// They only read weights and sample, and are started anew each time.
int usual_threads(int local_ranks) {
  constexpr int kMost = 16;
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / std::max(local_ranks, 1), 1, kMost);
}

}  // namespace

Device::Device(const OctavoDeviceOptions& options)
    : host_threads_(options.threads > 0 ? options.threads : usual_threads(options.local_ranks)) {
  if (const int count = cann_.device_count; options.local_ranks > count) {
    throw backend::Failure(OCTAVO_UNSUPPORTED, "this host has " + std::to_string(options.local_ranks) +
                                                   " ranks but only " + std::to_string(count) +
                                                   (count == 1 ? " visible NPU" : " visible NPUs"));
  }
  cann_.check(cann_.aclrtCreateContext(&context_, options.local_rank), "aclrtCreateContext");
}

Device::~Device() { cann_.aclrtDestroyContext(context_); }

OctavoDeviceInfo Device::describe() const {
  bind();
  size_t free_bytes = 0, total_bytes = 0;
  cann_.check(cann_.aclrtGetMemInfo(ACL_HBM_MEM, &free_bytes, &total_bytes), "aclrtGetMemInfo");
  OctavoDeviceInfo info = {.size = sizeof info,
                           .total_bytes = total_bytes,
                           .free_bytes = free_bytes,
                           .dtypes = 1 << OCTAVO_F16 | 1 << OCTAVO_BF16,
                           .page_size = kBlockSize,
                           .max_steps_in_flight = 1,  // The host samples.
                           .device_count = cann_.device_count,
                           .keeps_rule = 0};  // CANN chooses each order of addition by the shapes.
  std::snprintf(info.name, sizeof info.name, "%s (CANN %s)", cann_.chip.c_str(), cann_.version.c_str());
  return info;
}

}  // namespace octavo::ascend
