// The FP8 cache's numbers. They widen exactly to F16, in which both products then run whatever the model's dtype:
// Hopper has an instruction for that, while BF16 would take three times as long. See `narrow_pair_offset` for their
// layout.

#pragma once

#include <algorithm>
#include <type_traits>

#include "cuda/attention/kernels.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::attention {

// The element type of kernels that read an FP8 cache. In registers, it is an F16.
struct Fp8 : F16 {};

template <typename T>
inline constexpr bool kIsFp8 = std::is_same_v<T, Fp8>;

// Rounds two numbers, each divided by the scale, to the nearest E4M3. The first is in the low byte. Neither is ever
// NaN.
__device__ inline uint16_t narrow(float first, float second, const CacheScale& scale) {
  const auto divide = [&](float x) {
    x = fminf(fmaxf(x, -scale.largest), scale.largest);
    const float quotient = x * scale.inverse;
    return fmaf(fmaf(-quotient, scale.value, x), scale.inverse, quotient);  // So that ties fall as a division's do.
  };
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(divide(second)), "f"(divide(first)));
  return pair;
#else
  const auto encode = [](float x) {
    // Adding a power of 2 whose last bit is worth an E4M3's last one does the rounding.
    const float magic = fmaxf(__uint_as_float(__float_as_uint(x) & 0x7F800000), 0x1p-6f) * 0x1p20f;
    const float rounded = (fabsf(x) + magic) - magic;
    return __float_as_uint(rounded * 0x1p-120f) >> 20 | __float_as_uint(x) >> 31 << 7;
  };
  return encode(divide(first)) | encode(divide(second)) << 8;
#endif
}

// The word's low or high two numbers as F16s.
__device__ inline uint32_t widen(uint32_t word, int half) {
  uint32_t pair;
#if __CUDA_ARCH__ >= 890
  uint16_t halves[2];  // Unlike a shift, this costs no instruction.
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(halves[half]));
#else
  constexpr uint32_t kTwice256 = 0x5C005C00;  // The exponents' biases differ by 8.
  const uint32_t spread = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
  const uint32_t small = (spread & 0x80008000) | (spread >> 1 & 0x3F803F80);
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(small), "r"(kTwice256));
#endif
  return pair;
}

// Two of a query's BF16s as F16s. That is exact from 2^-17 to 65,504, and larger ones count as that.
__device__ inline uint32_t bf16_to_f16(uint32_t word) {
  const float2 x = unpack<Bf16>(word);
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x.y), "f"(x.x));
  return pair;
}

__device__ inline uint4 bf16_to_f16(uint4 words) {
  return {bf16_to_f16(words.x), bf16_to_f16(words.y), bf16_to_f16(words.z), bf16_to_f16(words.w)};
}

// For a warp: fills the room of `Keys` F16 keys or values in shared memory from the FP8 ones in its upper half.
template <int Width, int Keys>
__device__ inline void widen_in_place(std::byte* room) {
  constexpr int kKeysAtOnce = std::min(Keys, 2048 / Width), kLoads = kKeysAtOnce * Width / (16 * kWarpSize);
  const unsigned lane = threadIdx.x % kWarpSize;
  const auto key = [&](int load) { return load / (Width / 64) * 8 + lane % 8; };
  const auto chunk = [&](int load) { return load % (Width / 64) * 4 + lane / 8; };
#pragma unroll
  for (int first = 0; first < Keys; first += kKeysAtOnce) {
    const std::byte* const from = room + (Keys + first) * Width;
    std::byte* const to = room + 2 * first * Width;
    uint4 loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      loaded[i] = *reinterpret_cast<const uint4*>(from + narrow_chunk_offset(Width, key(i), chunk(i)));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const uint4 words = loaded[i / 2];
      *reinterpret_cast<uint4*>(to + chunk_offset(Width, key(i / 2), 2 * chunk(i / 2) + i % 2)) = {
          widen(words.x, i % 2), widen(words.y, i % 2), widen(words.z, i % 2), widen(words.w, i % 2)};
    }
  }
}

}  // namespace octavo::cuda::attention
