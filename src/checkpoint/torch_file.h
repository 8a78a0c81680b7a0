#pragma once

#include "checkpoint/bytes.h"
#include "checkpoint/tensor.h"

namespace octavo {

// The tensors of a state dict that torch.save wrote, in its zip format or the one before PyTorch
// 1.6, as views of `file`. Entries that are not tensors are left out. Throws Error.
TensorMap read_torch_file(Bytes file);

}  // namespace octavo
