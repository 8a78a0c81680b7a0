// FP8 with four bits of exponent and three of mantissa, and no infinity.

#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace octavo {

inline constexpr float kLargestE4m3 = 448;

// To the nearest, ties to even. What is too large, or NaN, becomes the largest. Without branches, so loops vectorise.
inline uint8_t to_e4m3(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80;
  const int32_t bits = std::min(std::bit_cast<int32_t>(std::fabs(value)), std::bit_cast<int32_t>(kLargestE4m3));
  // The last place of 2^14 is worth 2^-9, as a subnormal's is, so the addition rounds.
  const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(bits) + 0x1p14F) & 0xFF;
  const int32_t normal = (bits - ((127 - 7) << 23) + 0x7FFFF + (bits >> 20 & 1)) >> 20;
  const int32_t is_subnormal = -static_cast<int32_t>(bits < std::bit_cast<int32_t>(0x1p-6F));
  return static_cast<uint8_t>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

inline float from_e4m3(uint8_t code) {
  const int exponent = code >> 3 & 15, mantissa = code & 7;
  const float size = exponent == 0 ? std::ldexp(static_cast<float>(mantissa), -9)
                                   : std::ldexp(static_cast<float>(8 + mantissa), exponent - 10);
  return (code & 0x80) != 0 ? -size : size;
}

}  // namespace octavo
