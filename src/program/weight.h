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

// Rows that lie in a checkpoint. Strides are in elements, so this may be a transposed view.
struct StoredRows {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// Rows that the model computed, one after the other.
struct ComputedRows {
  std::vector<float> values;
};

// Rows pieced together from runs of a small pool of random numbers, which is as fast as copying.
struct RandomRows {
  std::shared_ptr<const std::vector<std::byte>> pool;  // In the weight's dtype.
  uint64_t seed = 0;

  // Uniform, with the standard deviation that models are initialised with.
  static std::shared_ptr<const std::vector<std::byte>> make_pool(DType dtype);
};

struct WeightPart {
  int rows = 0;
  std::variant<StoredRows, ComputedRows, RandomRows> source;
};

// The recipe for a matrix: its parts, stacked. Nothing is read until a back end asks.
struct Weight {
  std::string name;
  DType dtype = DType::kF32;
  int columns = 0;
  std::vector<WeightPart> parts;
  OctavoPacking packing = OCTAVO_PLAIN;

  int rows() const;
  uint64_t bytes() const { return static_cast<uint64_t>(rows()) * columns * size_of(dtype); }
  void read(int first_row, int row_count, std::byte* out) const;
};

}  // namespace octavo
