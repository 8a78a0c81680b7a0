#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cuda/device.h"

namespace octavo::cuda {

// A program's weights on the device, each at a multiple of 1,024. Those that round their inputs lie as
// linear/rounded_operands.h says, other packed ones and experts' as panels/stack.h says, and the rest as they came.
class Weights {
 public:
  // Only takes the memory.
  explicit Weights(const OctavoProgram& program);

  static size_t bytes(const OctavoProgram& program);

  void upload(const Device& device, const OctavoProgram& program);

  // Null for OCTAVO_NONE.
  const void* operator[](int32_t weight) const {
    return weight == OCTAVO_NONE ? nullptr : memory_.get() + offsets_[weight];
  }

 private:
  std::vector<size_t> offsets_;
  DeviceBuffer<std::byte> memory_;
};

}  // namespace octavo::cuda
