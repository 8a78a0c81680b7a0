#pragma once

#include <octavo/backend.h>

#include "cpu/kernels.h"
#include "cpu/placement.h"
#include "cpu/thread_pool.h"

namespace octavo::cpu {

// A rank's share of the host's cores and memory, and their vector units.
class Device {
 public:
  explicit Device(const OctavoDeviceOptions& options);

  OctavoDeviceInfo describe() const;

  const Kernels& kernels() const { return kernels_; }
  ThreadPool& pool() { return pool_; }

 private:
  Kernels kernels_;
  int local_ranks_;
  Placement placement_;
  ThreadPool pool_;
};

}  // namespace octavo::cpu
