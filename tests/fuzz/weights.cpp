// A file of safetensors or of PyTorch's; or the header alone of the former, which is then given data.

#include <algorithm>
#include <cstring>
#include <vector>

#include "checkpoint/safetensors.h"
#include "checkpoint/torch_file.h"
#include "fuzz/target.h"

namespace octavo::fuzz {
namespace {

constexpr size_t kDataBytes = 64;

void check_inside(const Tensor& tensor, Bytes file) {
  if (!tensor.dtype || std::ranges::count(tensor.shape, 0) > 0) return;
  const auto element = static_cast<int64_t>(size_of(*tensor.dtype));
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    OCTAVO_CHECK(tensor.shape[axis] > 0 && tensor.strides[axis] >= 0);
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  OCTAVO_CHECK(tensor.data >= file.data() && (last + 1) * element <= file.data() + file.size() - tensor.data);
}

}  // namespace

void check(std::string_view input) {
  const bool is_header = input.starts_with('{');
  const uint64_t size = input.size();
  std::vector<std::byte> file(is_header ? sizeof size + size + kDataBytes : size);
  if (is_header) std::memcpy(file.data(), &size, sizeof size);
  std::ranges::copy(std::as_bytes(std::span(input)), file.begin() + (is_header ? sizeof size : 0));
  for (const auto read : {read_safetensors, read_torch_file}) {
    try {
      for (const auto& [name, tensor] : read(file)) check_inside(tensor, file);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is no fault.
    }
  }
}

}  // namespace octavo::fuzz
