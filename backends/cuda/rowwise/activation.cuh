// The activation functions, shared by the kernels that must agree on them.

#pragma once

#include <octavo/backend.h>

namespace octavo::cuda {

// Subnormals would make no difference here, and minding them would double the instructions.
__device__ inline float times_sigmoid(float x, float argument) {
  constexpr float kLog2E = 1.44269504F;
  float power, sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-kLog2E * argument));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1.0F + power));
  return x * sigmoid;
}

// (1 + tanh(y)) / 2 is sigmoid(2 y), which does not cancel for negative y. This is the 2 y of GELU-tanh.
__device__ inline float gelu_argument(float x) {
  constexpr float kTwiceRootTwoOverPi = 1.59576912F;
  return kTwiceRootTwoOverPi * fmaf(0.044715F * x, x * x, x);
}

template <OctavoActivationKind Kind>
__device__ inline float activate(float x) {
  if constexpr (Kind == OCTAVO_SILU) {
    return times_sigmoid(x, x);
  } else if constexpr (Kind == OCTAVO_GELU) {
    constexpr float kRootHalf = 0.70710678F;
    return 0.5F * x * erfcf(-kRootHalf * x);
  } else if constexpr (Kind == OCTAVO_GELU_TANH) {
    return times_sigmoid(x, gelu_argument(x));
  } else if constexpr (Kind == OCTAVO_GELU_QUICK) {
    return times_sigmoid(x, 1.702F * x);
  } else {
    return x < 0.0F ? 0.0F : x;
  }
}

}  // namespace octavo::cuda
