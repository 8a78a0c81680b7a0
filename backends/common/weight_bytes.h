#pragma once

#include <octavo/backend.h>

#include <cstddef>

namespace octavo::backend {

inline OctavoRowLayout row_layout(const OctavoWeight& weight) {
  return octavo_row_layout(weight.format, weight.dtype, weight.columns);
}

// The bytes that `read_weight` writes for one row.
inline size_t row_bytes(const OctavoWeight& weight) { return row_layout(weight).bytes; }

}  // namespace octavo::backend
