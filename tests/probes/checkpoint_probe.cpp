// Shows the Python tests what src/checkpoint makes of a model:
//   checkpoint_probe locate MODEL [REVISION [no-weights|no-tokenizer]]   the folder
//   checkpoint_probe locate ADAPTER REVISION adapter   the folder
//   checkpoint_probe tensors FOLDER   for each tensor, a JSON line with the SHA-256 of its floats
// A LoadError is one line on standard error, and the exit status 1.

#include <cstdio>

#include "base/error.h"
#include "base/hash.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/hub.h"

namespace octavo {
namespace {

void gather(const Tensor& tensor, size_t axis, const std::byte* data, std::vector<float>& out) {
  if (axis == tensor.shape.size()) {
    convert(data, *tensor.dtype, &out.emplace_back(), DType::kF32, 1);
    return;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    gather(tensor, axis + 1, data + i * tensor.strides[axis] * size_of(*tensor.dtype), out);
  }
}

void print_tensors(const std::string& folder) {
  const Checkpoint checkpoint(folder);
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    std::string shape;
    for (const int64_t size : tensor.shape) shape += format("{}{}", shape.empty() ? "" : ",", size);
    std::vector<float> floats;
    if (tensor.dtype) gather(tensor, 0, tensor.data, floats);
    std::puts(format(R"(["{}", [{}], "{}", "{}"])", name, shape, tensor.dtype ? name_of(*tensor.dtype) : "other",
                     to_hex(sha256({std::as_bytes(std::span(floats))})))
                  .c_str());
  }
}

}  // namespace
}  // namespace octavo

int main(int argc, char** argv) {
  try {
    const auto argument = [&](int index) { return std::string(index < argc ? argv[index] : ""); };
    if (argument(1) == "tensors") {
      octavo::print_tensors(argument(2));
    } else if (argument(4) == "adapter") {
      std::puts(octavo::locate_adapter({argument(2), argument(3)}).c_str());
    } else {
      std::puts(
          octavo::locate_model({argument(2), argument(3), argument(4) != "no-weights", argument(4) != "no-tokenizer"})
              .c_str());
    }
    return 0;
  } catch (const octavo::LoadError& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
