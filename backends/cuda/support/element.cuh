// The two 16-bit element types. Conversions to them round to nearest, ties to even.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <octavo/backend.h>

#include <cstdint>
#include <type_traits>

namespace octavo::cuda {

using Bf16 = __nv_bfloat16;
using F16 = __half;

template <typename T>
inline constexpr bool kIsBf16 = std::is_same_v<T, Bf16>;

// Calls `work(Bf16())` or `work(F16())`.
template <typename Work>
decltype(auto) with_element(OctavoDType dtype, Work&& work) {
  return dtype == OCTAVO_BF16 ? work(Bf16()) : work(F16());
}

__device__ inline float to_float(Bf16 x) { return __bfloat162float(x); }
__device__ inline float to_float(F16 x) { return __half2float(x); }

template <typename T>
__device__ inline T from_float(float x) {
  if constexpr (kIsBf16<T>) {
    return __float2bfloat16_rn(x);
  } else {
    return __float2half_rn(x);
  }
}

// Two elements in a word, the first in the low half.
template <typename T>
__device__ inline uint32_t pack(float first, float second) {
  uint32_t word;
  if constexpr (kIsBf16<T>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
}

template <typename T>
__device__ inline float2 unpack(uint32_t word) {
  if constexpr (kIsBf16<T>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
  } else {
    return {__half2float(__ushort_as_half(word & 0xFFFF)), __half2float(__ushort_as_half(word >> 16))};
  }
}

// The elements of one 16-byte access.
struct Octet {
  float at[8];
};

template <typename T>
__device__ inline Octet unpack(uint4 words) {
  const float2 a = unpack<T>(words.x), b = unpack<T>(words.y), c = unpack<T>(words.z), d = unpack<T>(words.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <typename T>
__device__ inline uint4 pack(const Octet& x) {
  return {pack<T>(x.at[0], x.at[1]), pack<T>(x.at[2], x.at[3]), pack<T>(x.at[4], x.at[5]), pack<T>(x.at[6], x.at[7])};
}

template <typename T>
__device__ inline Octet load_octet(const T* source) {
  return unpack<T>(*reinterpret_cast<const uint4*>(source));
}

template <typename T>
__device__ inline void store_octet(T* target, const Octet& x) {
  *reinterpret_cast<uint4*>(target) = pack<T>(x);
}

}  // namespace octavo::cuda
