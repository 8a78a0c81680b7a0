#pragma once

#include <octavo/backend.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"

namespace octavo {

// How many columns of an MXFP4 row share a scale.
inline constexpr int kMxfp4Block = 32;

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

// Every `step`th row of an MXFP4 matrix in a checkpoint, which keeps its numbers and its scales apart.
struct PackedRows {
  const std::byte* numbers = nullptr;
  const std::byte* scales = nullptr;
  int step = 1;
};

// Rows that the model computed, one after the other.
struct ComputedRows {
  std::vector<float> values;
};

struct ConstantRows {
  float value = 0;
};

// Rows pieced together from runs of a small pool of random numbers, which is as fast as copying.
struct RandomRows {
  using Pool = std::shared_ptr<const std::vector<std::byte>>;

  // What models are initialised with.
  static constexpr float kDeviation = 0.02F;

  Pool pool;  // In the weight's dtype and packing.
  uint64_t seed = 0;

  static Pool make_pool(DType dtype, OctavoPacking packing);
};

struct WeightPart {
  int rows = 0;
  std::variant<StoredRows, PackedRows, ComputedRows, ConstantRows, RandomRows> source;
};

// The recipe for a matrix: its parts, stacked. Nothing is read until a back end asks.
struct Weight {
  std::string name;
  DType dtype = DType::kF32;
  int columns = 0;
  std::vector<WeightPart> parts;
  OctavoPacking packing = OCTAVO_PLAIN;

  int rows() const;
  size_t row_bytes() const;
  uint64_t bytes() const { return rows() * row_bytes(); }
  void read(int first_row, int row_count, std::byte* out) const;
};

}  // namespace octavo
