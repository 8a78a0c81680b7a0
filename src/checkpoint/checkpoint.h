#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace octavo {

// The weights in a model's folder, mapped into memory: safetensors if there are any, or else
// pytorch_model.bin; either may be sharded.
class Checkpoint {
 public:
  // Throws LoadError.
  explicit Checkpoint(const std::filesystem::path& folder);
  static Checkpoint of_file(const std::filesystem::path& path);

  const TensorMap& tensors() const { return tensors_; }
  // It changes whenever one of the files is written.
  std::string stamp() const;

 private:
  Checkpoint() = default;
  void add_file(const std::filesystem::path& path);

  std::vector<std::unique_ptr<MappedFile>> files_;
  TensorMap tensors_;
};

}  // namespace octavo
