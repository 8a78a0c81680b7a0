#pragma once

#include <cstdint>

namespace octavo {

inline constexpr uint64_t kGiB = 1 << 30;

template <typename T>
constexpr T ceil_div(T count, int size) {
  return (count + size - 1) / size;
}

template <typename T>
constexpr T round_up(T count, int multiple) {
  return ceil_div(count, multiple) * multiple;
}

}  // namespace octavo
