#pragma once

#include <octavo/backend.h>

#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace octavo::cpu {

// The host's cores and vector units.
class Device {
 public:
  explicit Device(const OctavoDeviceOptions& options);

  OctavoDeviceInfo describe() const;

  const Kernels& kernels() const { return kernels_; }
  ThreadPool& pool() { return pool_; }

 private:
  Kernels kernels_;
  ThreadPool pool_;
};

}  // namespace octavo::cpu
