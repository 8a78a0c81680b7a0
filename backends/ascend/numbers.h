// The host's few conversions of 16-bit numbers.

#pragma once

#include <octavo/backend.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <span>

namespace octavo::ascend {

inline float widen(uint16_t bits, OctavoDType dtype) {
  if (dtype == OCTAVO_BF16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                     : std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

inline void widen(const std::byte* from, OctavoDType dtype, std::span<float> to) {
  if (dtype == OCTAVO_F32) {
    std::memcpy(to.data(), from, to.size_bytes());
    return;
  }
  for (size_t i = 0; i < to.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, from + i * sizeof bits, sizeof bits);
    to[i] = widen(bits, dtype);
  }
}

// A number from -256 to 256, which both types hold exactly.
inline uint16_t narrow_integer(int number, OctavoDType dtype) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
  if (dtype == OCTAVO_BF16 || number == 0) return static_cast<uint16_t>(bits >> 16);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10)));
}

}  // namespace octavo::ascend
