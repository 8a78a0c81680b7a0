#include "cpu/device.h"

#include <cstdio>
#include <cstdlib>
#include <string>

#include "common/entry.h"
#include "cpu/host.h"

namespace octavo::cpu {
namespace {

constexpr int kMostThreads = 4096;

const char* isa_cap() {
  const char* cap = std::getenv("OCTAVO_CPU_ISA");
  return cap ? cap : "";
}

int thread_count(const OctavoDeviceOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw backend::Failure(OCTAVO_UNSUPPORTED, "the CPU back end runs 1 to " + std::to_string(kMostThreads) +
                                                   " threads, not " + std::to_string(options.threads));
  }
  return options.threads > 0 ? options.threads : default_thread_count(allowed_cpus());
}

}  // namespace

Device::Device(const OctavoDeviceOptions& options)
    : kernels_(choose_kernels(isa_cap())), pool_(thread_count(options)) {}

OctavoDeviceInfo Device::describe() const {
  const HostMemory memory = host_memory();
  OctavoDeviceInfo info = {
      .size = sizeof(OctavoDeviceInfo),
      .total_bytes = memory.total_bytes,
      .free_bytes = memory.free_bytes,
      .dtypes = 1U << OCTAVO_F32 | 1U << OCTAVO_F16 | 1U << OCTAVO_BF16,
      .page_size = kStripWidth,
      .max_steps_in_flight = 2,
      .is_host = true,
      .f32_values = true,
      .keeps_rule = true,
      .int8_inputs = true,
      .bf16_inputs = kernels_.pairs.multiply != nullptr,
      .int8_input_group = kRunSteps,  // Products scale the sum of each run anyway.
  };
  const int threads = pool_.size();
  std::snprintf(info.name, sizeof info.name, "CPU (%s, %d thread%s)", kernels_.isa, threads, threads == 1 ? "" : "s");
  return info;
}

}  // namespace octavo::cpu
