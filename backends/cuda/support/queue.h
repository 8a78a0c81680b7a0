#pragma once

#include "cuda/support/runtime.h"

namespace octavo::cuda {

// Where kernels are launched.
struct Queue {
  cudaStream_t stream;
  Gpu gpu;
};

}  // namespace octavo::cuda
