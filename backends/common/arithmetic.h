#pragma once

#include <type_traits>

namespace octavo::backend {

template <typename T>
constexpr T ceil_div(T count, std::type_identity_t<T> unit) {
  return (count + unit - 1) / unit;
}

template <typename T>
constexpr T round_up(T count, std::type_identity_t<T> unit) {
  return ceil_div(count, unit) * unit;
}

}  // namespace octavo::backend
