#pragma once

#include <octavo/backend.h>

#include <string>

#include "cuda/support/runtime.h"

namespace octavo::cuda {

inline constexpr int kStepsInFlight = 2;

class Device {
 public:
  explicit Device(const OctavoDeviceOptions& options);

  OctavoDeviceInfo describe() const;

  // Makes it the calling thread's device.
  void bind() const { check(cudaSetDevice(index_), "select the GPU"); }
  const Gpu& gpu() const { return gpu_; }
  int host_threads() const { return host_threads_; }
  int local_ranks() const { return local_ranks_; }
  // Whether ranks have to share this host's GPUs.
  bool is_crowded() const { return is_crowded_; }

 private:
  int local_ranks_;
  int index_ = 0;
  int sharers_ = 1;  // The ranks on this GPU.
  bool is_crowded_ = false;
  int host_threads_;
  Gpu gpu_;
  std::string name_;
};

}  // namespace octavo::cuda
