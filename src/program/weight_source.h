#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "program/weight.h"

namespace octavo {

// Hands out a checkpoint's tensors by name, checking their shapes and noting which were taken.
// Mismatches throw LoadError.
class WeightSource {
 public:
  // Without tensors, every weight is made up.
  WeightSource(const TensorMap* tensors, DType dtype);

  // Checkpoints saved from a model without its head lack this start of every name.
  void allow_missing_prefix(std::string prefix) { prefix_ = std::move(prefix); }
  // Tensors whose names end so may go unused.
  void allow_unused(std::string suffix) { skippable_.push_back(std::move(suffix)); }

  bool has(const std::string& name) const { return find(name) != nullptr; }
  // Whether both exist, and hold the same bytes.
  bool are_copies(const std::string& first, const std::string& second) const;

  // If `transposed`, the checkpoint has it as columns by rows.
  WeightPart take_matrix(const std::string& name, int rows, int columns, bool transposed = false);
  // A made-up vector is filled with `neutral`.
  std::vector<float> take_vector(const std::string& name, int size, float neutral);

  void check_all_taken() const;

 private:
  const TensorMap::value_type* find(const std::string& name) const;
  const Tensor& take(const std::string& name, const std::vector<int64_t>& shape);

  const TensorMap* tensors_;
  std::string prefix_;
  std::vector<std::string> skippable_;
  std::set<std::string> taken_;
  std::shared_ptr<const std::vector<std::byte>> random_pool_;
  uint64_t random_matrices_ = 0;
};

}  // namespace octavo
