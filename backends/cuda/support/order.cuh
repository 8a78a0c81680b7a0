// Floats as integers of the same order, which atomics, histograms and warp reductions can compare.

#pragma once

#include <cstdint>

namespace octavo::cuda {

// `x` is not a NaN. -0 comes out equal to 0, and nothing as 0.
__device__ inline uint32_t to_ordered(float x) {
  const uint32_t bits = __float_as_uint(x + 0.0F);
  return bits ^ (static_cast<int32_t>(bits) >> 31 | 1U << 31);
}

__device__ inline float from_ordered(uint32_t ordered) {
  return __uint_as_float(ordered >> 31 ? ordered ^ 1U << 31 : ~ordered);
}

}  // namespace octavo::cuda
