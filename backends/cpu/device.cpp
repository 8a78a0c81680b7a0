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

BindSetting bind_setting() {
  for (const char* variable : {"OCTAVO_CPU_OMP_THREADS_BIND", "VLLM_CPU_OMP_THREADS_BIND"}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') return {variable, value};
  }
  return {};
}

Placement place(const OctavoDeviceOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw backend::Failure(OCTAVO_UNSUPPORTED, "the CPU back end runs 1 to " + std::to_string(kMostThreads) +
                                                   " threads, not " + std::to_string(options.threads));
  }
  if (options.local_rank < 0 || options.local_rank >= options.local_ranks) {
    throw backend::Failure(OCTAVO_UNSUPPORTED, "there is no rank " + std::to_string(options.local_rank) + " among " +
                                                   std::to_string(options.local_ranks));
  }
  Host host = read_host(allowed_cpus());
  if (!may_bind_memory()) host.memory_nodes.clear();
  return choose_placement(host, options, bind_setting());
}

}  // namespace

Device::Device(const OctavoDeviceOptions& options)
    : kernels_(choose_kernels(isa_cap())),
      local_ranks_(options.local_ranks),
      placement_(place(options)),
      pool_(placement_.threads, placement_.binding) {}

OctavoDeviceInfo Device::describe() const {
  const HostMemory memory = memory_share(placement_.binding.nodes, local_ranks_);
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
      .sparse_prefill = true,
      .images = true,
      .adapters = true,
      .guesses = true,
      .int8_inputs = true,
      .bf16_inputs = kernels_.pairs.multiply != nullptr,
      .int8_input_group = kRunSteps,  // Products scale the sum of each run anyway.
  };
  std::snprintf(info.name, sizeof info.name, "CPU (%s, %s)", kernels_.isa, describe_placement(placement_).c_str());
  return info;
}

}  // namespace octavo::cpu
