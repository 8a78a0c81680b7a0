// The arithmetic of rounding to FP8 or INT8, shared by the kernels that must agree on it.

#pragma once

#include <cuda_fp8.h>

#include <cfloat>

#include "cuda/rowwise/rounding.h"

namespace octavo::cuda {

inline constexpr float kLargestFp8 = 448.0F;
inline constexpr float kLargestInt8 = 127.0F;

__device__ inline float scale_for(OctavoPacking packing, float largest) {
  return largest / (packing == OCTAVO_FP8 ? kLargestFp8 : kLargestInt8);
}

// Finite, so that a group of zeros stays one.
__device__ inline float inverse_of(float scale) { return fminf(__frcp_rn(scale), FLT_MAX); }

// The numbers for four elements, the first in the lowest byte. Each pair is as `unpack` gives it.
template <OctavoPacking Packing>
__device__ inline uint32_t round_quartet(float2 low, float2 high, float inverse) {
  const auto round_pair = [&](float2 pair) -> uint32_t {
    if constexpr (Packing == OCTAVO_FP8) {
      return __nv_cvt_float2_to_fp8x2({pair.x * inverse, pair.y * inverse}, __NV_SATFINITE, __NV_E4M3);
    } else {
      // The sum leaves the nearest integer in the lowest bits, at four times the rate of a conversion.
      const auto nearest = [&](float x) {
        return __float_as_uint(fminf(fmaxf(x * inverse, -kLargestInt8), kLargestInt8) + 0x1.8p23F);
      };
      return __byte_perm(nearest(pair.x), nearest(pair.y), 0x40);
    }
  };
  return __byte_perm(round_pair(low), round_pair(high), 0x5410);
}

}  // namespace octavo::cuda
