#pragma once

#include "cpu/device.h"
#include "cpu/weights.h"

namespace octavo::cpu {

// out = in * transpose(weight) + bias. `bias` is null or padded to whole panels.
struct Linear {
  const float* in;
  int rows;
  const PackedMatrix& weight;
  const float* bias;
  float* out;
};

void run_linear(Device& device, const Linear& linear);

}  // namespace octavo::cpu
