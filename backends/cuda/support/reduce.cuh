// Reductions in a fixed order. Every thread takes part, and gets the result.

#pragma once

#include "cuda/support/ptx.cuh"

namespace octavo::cuda {

struct Sum {
  template <typename T>
  __device__ static T over_warp(T value) {
#pragma unroll
    for (int bit = kWarpSize / 2; bit > 0; bit /= 2) value += __shfl_xor_sync(kAllLanes, value, bit);
    return value;
  }
};

struct Max {
  __device__ static uint64_t over_warp(uint64_t value) {
    const uint32_t high = __reduce_max_sync(kAllLanes, static_cast<uint32_t>(value >> 32));
    const uint32_t low = __reduce_max_sync(kAllLanes, value >> 32 == high ? static_cast<uint32_t>(value) : 0);
    return uint64_t{high} << 32 | low;
  }
};

// Also a barrier for the block, whose size is a multiple of a warp's.
template <typename Operation, typename T>
__device__ T reduce_block(T value) {
  __shared__ T partials[kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  value = Operation::over_warp(value);
  if (lane == 0) partials[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarpSize ? partials[lane] : T{0};
  __syncthreads();
  return Operation::over_warp(value);
}

}  // namespace octavo::cuda
