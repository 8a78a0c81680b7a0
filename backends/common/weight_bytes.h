#pragma once

#include <octavo/backend.h>

#include <cstddef>

namespace octavo::backend {

// The bytes that `read_weight` writes for one row.
constexpr size_t row_bytes(const OctavoWeight& weight) {
  const auto columns = static_cast<size_t>(weight.columns);
  if (weight.packing == OCTAVO_MXFP4) return columns / 2 + columns / 32;
  return columns * (weight.dtype == OCTAVO_F32 ? 4 : 2);
}

}  // namespace octavo::backend
