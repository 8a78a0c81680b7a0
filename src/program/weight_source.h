#pragma once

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

  bool has(const std::string& name) const { return find(name) != nullptr; }
  // Whether both exist, and hold the same bytes.
  bool are_copies(const std::string& first, const std::string& second) const;

  // If `transposed`, the checkpoint has it as columns by rows.
  WeightPart take_matrix(const std::string& name, int rows, int columns, bool transposed = false);
  // A made-up vector is filled with `neutral`.
  WeightPart take_vector(const std::string& name, int size, float neutral);
  WeightPart make_up(int rows, OctavoPacking packing = OCTAVO_PLAIN);

  // These need a checkpoint.
  const Tensor& take(const std::string& name, const Shape& shape);
  StoredRows take_rows(const std::string& name, int rows, int columns);
  std::vector<float> take_floats(const std::string& name, int size);
  // Of a tensor of bytes, in order.
  const std::byte* take_bytes(const std::string& name, const Shape& shape);

  void check_all_taken() const;

 private:
  const TensorMap::value_type* find(const std::string& name) const;
  const Tensor& take_checked(const std::string& name, const Shape& shape, bool of_bytes);

  const TensorMap* tensors_;
  DType dtype_;
  std::vector<std::pair<std::string, std::string>> renamings_;
  std::vector<std::string> skippable_;  // Each between dots.
  std::set<const Tensor*> taken_;
  RandomRows::Pool plain_pool_;
  RandomRows::Pool packed_pool_;
  uint64_t random_matrices_ = 0;
};

}  // namespace octavo
