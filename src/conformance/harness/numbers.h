// Random inputs that are the same everywhere, and what rounding does to them.

#pragma once

#include <octavo/backend.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "base/hash.h"

namespace octavo::conformance {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(scramble(seed + 1)) {}

  uint64_t bits() { return scramble(++state_); }
  int between(int least, int most) { return least + static_cast<int>(bits() % (most - least + 1)); }
  // Uniform, with mean 0 and variance 1.
  float centred() { return static_cast<float>(static_cast<int32_t>(bits()) * 0x1p-31 * std::sqrt(3.0)); }

  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[bits() % i]);
  }

 private:
  uint64_t state_;
};

inline DType base_dtype(OctavoDType dtype) {
  return dtype == OCTAVO_F32 ? DType::kF32 : dtype == OCTAVO_F16 ? DType::kF16 : DType::kBF16;
}

inline constexpr double kF32Roundoff = 0x1p-24;

// The most by which rounding to nearest can move a number of this size.
inline double roundoff(double value, OctavoDType dtype) {
  const double relative = dtype == OCTAVO_F32 ? kF32Roundoff : dtype == OCTAVO_F16 ? 0x1p-11 : 0x1p-8;
  return std::max(std::abs(value) * relative, dtype == OCTAVO_F16 ? 0x1p-25 : 0x1p-126);
}

}  // namespace octavo::conformance
