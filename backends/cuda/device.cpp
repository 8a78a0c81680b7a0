#include "cuda/device.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "cuda/attention/attention.h"

namespace octavo::cuda {
namespace {

constexpr int kOldestCapability = 80;

[[noreturn]] void unavailable(const std::string& reason) { throw backend::Failure(OCTAVO_UNAVAILABLE, reason); }

std::string version_text(int major, int minor) { return std::to_string(major) + "." + std::to_string(minor); }

int count_gpus() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) unavailable("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    unavailable("the NVIDIA driver supports CUDA " + version_text(driver / 1000, driver % 1000 / 10) +
                ", but this build needs CUDA " + std::to_string(CUDART_VERSION / 1000));
  }
  if (status != cudaSuccess) unavailable(cudaGetErrorString(status));
  return count;
}

bool is_set(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr && std::string_view(setting) == "1";
}

// Not OCTAVO_UNAVAILABLE, upon which this rank alone would turn to the CPU.
[[noreturn]] void refuse_crowd(int ranks, int gpus) {
  throw backend::Failure(OCTAVO_UNSUPPORTED, "this host has " + std::to_string(ranks) + " ranks but only " +
                                                 std::to_string(gpus) + (gpus == 1 ? " visible GPU" : " visible GPUs") +
                                                 ": use fewer ranks, or for tests set OCTAVO_CUDA_SHARE_GPUS=1");
}

}  // namespace

Device::Device(const OctavoDeviceOptions& options)
    : local_ranks_(std::max(1, options.local_ranks)),
      host_threads_(options.threads > 0 ? options.threads
                                        : std::max<int>(1, std::thread::hardware_concurrency() / local_ranks_)) {
  const int count = count_gpus();
  if (count == 0) unavailable("no GPU is visible");
  is_crowded_ = local_ranks_ > count && is_set("OCTAVO_CUDA_SHARE_GPUS");
  if (options.local_rank >= count && !is_crowded_) refuse_crowd(local_ranks_, count);
  index_ = options.local_rank % count;
  if (is_crowded_) sharers_ = ceil_div(local_ranks_ - index_, count);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index_), "describe the GPU");
  gpu_ = {.capability = 10 * properties.major + properties.minor,
          .sm_count = properties.multiProcessorCount,
          .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin)};
  name_ = properties.name;
  if (gpu_.capability < kOldestCapability) {
    unavailable(name_ + " has compute capability " + version_text(properties.major, properties.minor) +
                ", and 8.0 is needed");
  }
  // Lets a newer GPU test the kernels that older ones run.
  if (is_set("OCTAVO_CUDA_PORTABLE")) gpu_.capability = kOldestCapability;
  name_ += gpu_.is_hopper() ? " (sm_90a)" : " (sm_80)";
  bind();
}

OctavoDeviceInfo Device::describe() const {
  bind();
  size_t free_bytes = 0, total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "measure the GPU's memory");
  OctavoDeviceInfo info = {.size = sizeof info,
                           .total_bytes = total_bytes / sharers_,
                           .free_bytes = free_bytes / sharers_,
                           .dtypes = 1 << OCTAVO_F16 | 1 << OCTAVO_BF16,
                           .page_size = Attention::kDefaultPageSize,
                           .max_steps_in_flight = kStepsInFlight,
                           .device_count = count_gpus(),
                           .keeps_rule = 1,
                           .sparse_prefill = 1,
                           .images = 1,
                           .adapters = 1,
                           .guesses = 1,
                           .fp8_inputs = gpu_.is_hopper(),
                           .int8_inputs = 1};
  std::snprintf(info.name, sizeof info.name, "%s", name_.c_str());
  return info;
}

}  // namespace octavo::cuda
