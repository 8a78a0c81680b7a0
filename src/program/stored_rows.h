#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace octavo {

// Rows that lie in a checkpoint. Strides are in elements, so this may be a transposed view.
struct StoredRows {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  StoredRows from(int64_t row, int64_t column = 0) const {
    return {data + (row * row_stride + column * column_stride) * size_of(dtype), dtype, row_stride, column_stride};
  }
  StoredRows every(int step) const { return {data, dtype, row_stride * step, column_stride}; }
  StoredRows transposed() const { return {data, dtype, column_stride, row_stride}; }
};

}  // namespace octavo
