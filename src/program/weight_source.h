#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/tensor.h"
#include "program/weight.h"

namespace octavo {

// Hands out a checkpoint's tensors by name, checking their shapes and noting which were taken.
// Mismatches throw LoadError.
class WeightSource {
 public:
  using Shape = std::vector<int64_t>;

  // Without tensors, every weight is made up.
  WeightSource(const TensorMap* tensors, DType dtype) : tensors_(tensors), dtype_(dtype) {}

  DType dtype() const { return dtype_; }
  bool is_made_up() const { return tensors_ == nullptr; }

  // A name that starts with `prefix` may be stored with `stored` in its place.
  void allow_renamed(std::string prefix, std::string stored) {
    renamings_.emplace_back(std::move(prefix), std::move(stored));
  }
  // Checkpoints saved from a model without its head lack this start of every name.
  void allow_missing_prefix(std::string prefix) { allow_renamed(std::move(prefix), ""); }
  // Tensors may go unused if these are some consecutive parts of their dotted names.
  void allow_unused(std::string_view parts);
  // All tensors may go unused but those that have one of these parts.
  void confine_to(std::vector<std::string> parts) { confines_ = std::move(parts); }
  void allow_unused_tensor(const std::string& name);
  // It may go unused if it holds nothing but zeros.
  void allow_zeros(const std::string& name);

  // The names that it may be stored under.
  std::vector<std::string> spellings(const std::string& name) const;
  bool has(const std::string& name) const { return find(name) != nullptr; }
  // A type is named as safetensors names it.
  bool has_type(const std::string& name, std::string_view type) const;
  int64_t count_elements(const std::string& name) const;
  // Rows by columns; or, if the tensor leaves out sizes of 1 from that, its own shape.
  Shape table_shape(const std::string& name, int64_t rows, int64_t columns) const;
  // Whether both exist, and hold the same bytes.
  bool are_copies(const std::string& first, const std::string& second) const;

  WeightPart take_matrix(const std::string& name, int rows, int columns);
  // A made-up vector is filled with `neutral`.
  WeightPart take_vector(const std::string& name, int size, float neutral);
  WeightPart make_up(int rows, OctavoPacking packing = OCTAVO_PLAIN);

  // These need a checkpoint.
  const Tensor& take(const std::string& name, const Shape& shape);
  StoredRows take_rows(const std::string& name, int rows, int columns);
  std::vector<float> take_floats(const std::string& name, int size);
  // Of a table_shape.
  StoredRows take_table(const std::string& name, int rows, int columns);
  // The largest of a tensor of scales, which must be positive and finite.
  float take_scale(const std::string& name);
  // Of a tensor that has no gaps.
  const std::byte* take_bytes(const std::string& name, std::string_view type, const Shape& shape);

  void check_all_taken() const;

 private:
  const TensorMap::value_type* find(const std::string& name) const;
  const Tensor& require(const std::string& name) const;
  const Tensor& take_shaped(const std::string& name, const Shape& shape);

  const TensorMap* tensors_;
  DType dtype_;
  std::vector<std::pair<std::string, std::string>> renamings_;
  std::vector<std::string> skippable_;  // Each between dots.
  std::vector<std::string> confines_;
  std::set<const Tensor*> taken_;
  std::map<OctavoPacking, RandomRows::Pool> pools_;
  uint64_t random_matrices_ = 0;
};

}  // namespace octavo
