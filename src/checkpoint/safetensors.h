#pragma once

#include "checkpoint/bytes.h"
#include "checkpoint/tensor.h"

namespace octavo {

// The tensors of a .safetensors file, as views of `file`. Throws Error.
TensorMap read_safetensors(Bytes file);

}  // namespace octavo
