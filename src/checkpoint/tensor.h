#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace octavo {

// A view of a mapped file, checked to lie inside it. The data need not be aligned.
struct Tensor {
  std::optional<DType> dtype;  // Absent for the other types, such as a mask's booleans.
  std::string type_name;       // As the file spells it, for errors.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements.
  const std::byte* data = nullptr;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace octavo
