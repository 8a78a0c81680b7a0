#pragma once

#include <octavo/backend.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "program/quantized_rows.h"
#include "program/stored_rows.h"

namespace octavo {

// How many columns of an MXFP4 row share a scale.
inline constexpr int kMxfp4Block = 32;

// Every `step`th row of an MXFP4 matrix in a checkpoint, which keeps its numbers and its scales apart.
struct Mxfp4Rows {
  const std::byte* numbers = nullptr;
  const std::byte* scales = nullptr;
  int step = 1;
  int stored_columns = 0;  // Of which a weight may have fewer.
};

// Rows that the model computed, one after the other.
struct ComputedRows {
  std::vector<float> values;
};

// In a packed weight, only of zeros.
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

struct Weight;
struct WeightPart;

// Some columns of an INT4, INT8 or FP8 weight, under the scales that they have there.
struct CutRows {
  std::shared_ptr<const Weight> whole;
  std::shared_ptr<const ColumnPlan> plan;
};

// Row r is row order[r] of another part, or zeros where that is -1.
struct ReorderedRows {
  std::shared_ptr<const WeightPart> part;
  std::shared_ptr<const std::vector<int>> order;
};

// Some rows of a source. StoredRows are quantized as they are read, if the weight is packed.
struct WeightPart {
  int rows = 0;
  std::variant<StoredRows, Mxfp4Rows, std::shared_ptr<const QuantizedRows>, CutRows, ReorderedRows, ComputedRows,
               ConstantRows, RandomRows>
      source;
  int first = 0;

  WeightPart slice(Interval some) const { return {some.size, source, first + some.first}; }
};

// The recipe for a matrix: its parts, stacked. Nothing is read until a back end asks.
struct Weight {
  std::string name;
  DType dtype = DType::kF32;  // As in OctavoWeight.
  int columns = 0;
  std::vector<WeightPart> parts;
  OctavoFormat format = {};

  int rows() const;
  size_t row_bytes() const;
  uint64_t bytes() const { return rows() * row_bytes(); }
  void read(int first_row, int row_count, std::byte* out) const;
  // What the rows of an INT4, INT8 or FP8 weight stand for.
  std::vector<float> elements() const;
  // In all but its name and its rows.
  bool is_like(const Weight& other) const;
};

}  // namespace octavo
