// The warpgroup product of FP8 and of INT8 operands.

#pragma once

#include "cuda/linear/wgmma.cuh"

namespace octavo::cuda {

// clang-format off
#define OCTAVO_BIND_INT_4(i) "+r"(sum[i]), "+r"(sum[i + 1]), "+r"(sum[i + 2]), "+r"(sum[i + 3])
#define OCTAVO_BIND_INT_16(i) OCTAVO_BIND_INT_4(i), OCTAVO_BIND_INT_4(i + 4), OCTAVO_BIND_INT_4(i + 8), OCTAVO_BIND_INT_4(i + 12)
#define OCTAVO_BIND_INT_32(i) OCTAVO_BIND_INT_16(i), OCTAVO_BIND_INT_16(i + 16)
#define OCTAVO_BIND_INT_64(i) OCTAVO_BIND_INT_32(i), OCTAVO_BIND_INT_32(i + 32)
#define OCTAVO_BIND_INT_96(i) OCTAVO_BIND_INT_64(i), OCTAVO_BIND_INT_32(i + 64)
#define OCTAVO_BIND_INT_112(i) OCTAVO_BIND_INT_96(i), OCTAVO_BIND_INT_16(i + 96)
#define OCTAVO_BIND_INT_128(i) OCTAVO_BIND_INT_64(i), OCTAVO_BIND_INT_64(i + 64)

#define OCTAVO_ROUNDED_WGMMA(types, columns, sums, bind, flags)                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k32." types                       \
               " {" OCTAVO_SUMS_##sums "}, %0, %1, " flags ";"                                 \
               : "+l"(a), "+l"(b), bind##sums(0))

#define OCTAVO_DEFINE_ROUNDED_WGMMA(columns, sums)                                             \
  __device__ inline void multiply_rounded(float (&sum)[sums], uint64_t a, uint64_t b) {        \
    OCTAVO_ROUNDED_WGMMA("f32.e4m3.e4m3", columns, sums, OCTAVO_BIND_, "1, 1, 1");             \
  }                                                                                            \
  __device__ inline void multiply_afresh(float (&sum)[sums], uint64_t a, uint64_t b) {         \
    OCTAVO_ROUNDED_WGMMA("f32.e4m3.e4m3", columns, sums, OCTAVO_BIND_, "0, 1, 1");             \
  }                                                                                            \
  __device__ inline void multiply_rounded(int32_t (&sum)[sums], uint64_t a, uint64_t b) {      \
    OCTAVO_ROUNDED_WGMMA("s32.s8.s8", columns, sums, OCTAVO_BIND_INT_, "1");                   \
  }
// clang-format on

// As `multiply_tiles`, over 32 elements: E4M3 into floats, of which the tensor cores keep only about 13 bits, or signed
// bytes into integers. `multiply_afresh` overwrites the sums.
OCTAVO_DEFINE_ROUNDED_WGMMA(32, 16)
OCTAVO_DEFINE_ROUNDED_WGMMA(64, 32)
OCTAVO_DEFINE_ROUNDED_WGMMA(128, 64)
OCTAVO_DEFINE_ROUNDED_WGMMA(192, 96)
OCTAVO_DEFINE_ROUNDED_WGMMA(224, 112)
OCTAVO_DEFINE_ROUNDED_WGMMA(256, 128)

template <int Count>
__device__ inline void pin_registers(int32_t (&values)[Count]) {
#pragma unroll
  for (int32_t& value : values) asm volatile("" : "+r"(value)::"memory");
}

}  // namespace octavo::cuda
