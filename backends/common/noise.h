// The counter-based random bits that OctavoSampling prescribes. Constexpr, so kernels can call it.

#pragma once

#include <cstdint>

namespace octavo::backend {

inline constexpr uint64_t kNoiseStride = 0x9E3779B97F4A7C15;

constexpr uint64_t noise_mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Shared by all the candidates for the token at `position`.
constexpr uint64_t position_noise(uint64_t noise_key, int32_t position) {
  return noise_mix(noise_key + static_cast<uint64_t>(position) * kNoiseStride);
}

constexpr uint32_t token_noise(uint64_t position_noise, int32_t token) {
  return static_cast<uint32_t>(noise_mix(position_noise + static_cast<uint64_t>(token) * kNoiseStride) >> 32);
}

}  // namespace octavo::backend
