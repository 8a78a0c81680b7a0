#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace octavo {

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// The weights in a model's folder, mapped into memory: safetensors if there are any, or else
// pytorch_model.bin; either may be sharded.
class Checkpoint {
 public:
  // Throws LoadError.
  explicit Checkpoint(const std::filesystem::path& folder);

  const TensorMap& tensors() const { return tensors_; }

 private:
  std::vector<std::unique_ptr<MappedFile>> files_;
  TensorMap tensors_;
};

}  // namespace octavo
