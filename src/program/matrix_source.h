// The matrices of products, each in the format that the checkpoint, the user and the device settle
// between them. This is all that the builder knows of quantization.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/quantization.h"
#include "program/quantizer.h"
#include "program/weight_source.h"

namespace octavo {

struct QuantizationOptions {
  Quantization stored;
  Recipe recipe;                 // For a checkpoint that is not quantized.
  OctavoDeviceInfo device = {};  // For the inputs that it can round.
};

struct MatrixSpec {
  enum class Role : uint8_t { kLinear, kExpert, kHead };

  std::string module;
  int rows = 0;
  int columns = 0;
  Role role = Role::kLinear;
  bool transposed = false;  // If it is plain, it is stored as columns by rows.
  std::optional<Interval> kept_columns;
};

struct Matrix {
  Weight weight;  // Of one part.
  // Which column of the input each of the weight's multiplies, or -1 for none. Empty if they match.
  std::vector<int> order;

  const WeightPart& part() const { return weight.parts.front(); }
  // Whether one product can take the rows of both.
  bool stacks_with(const Matrix& other) const { return weight.is_like(other.weight) && order == other.order; }
};

class MatrixSource {
 public:
  MatrixSource(WeightSource& tensors, QuantizationOptions options) : tensors_(tensors), options_(std::move(options)) {}

  WeightSource& tensors() { return tensors_; }

  Matrix take(const MatrixSpec& spec);
  // For plain rows that are not a module's own weight.
  Matrix adopt(const MatrixSpec& spec, const StoredRows& rows);
  // Some of the weight's own columns, which differ from the module's if it has an order.
  Matrix cut(const MatrixSpec& spec, Matrix whole, Interval columns) const;
  // For a small module that must be plain, however it is stored.
  WeightPart take_plain(const std::string& module, int rows, int columns);

 private:
  Matrix take_stored_quantized(const MatrixSpec& spec);
  Matrix make_up(const MatrixSpec& spec);
  Weight shape_by_recipe(const MatrixSpec& spec, int columns) const;
  Matrix keep_columns(const MatrixSpec& spec, const std::function<WeightPart(int first)>& part_from) const;
  Weight shape(const MatrixSpec& spec, int columns, OctavoFormat format, Scheme::Inputs inputs,
               float input_scale) const;

  WeightSource& tensors_;
  QuantizationOptions options_;
};

}  // namespace octavo
