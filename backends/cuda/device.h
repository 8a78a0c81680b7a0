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

 private:
  int index_;
  int host_threads_;
  Gpu gpu_;
  std::string name_;
};

}  // namespace octavo::cuda
