#include "cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "common/entry.h"

// Highway includes this file again for each target. The others would add build time and no speed.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/logits-inl.h"
#include "cpu/simd/mxfp4-inl.h"
#include "cpu/simd/product-inl.h"
#include "cpu/simd/recurrence-inl.h"
#include "cpu/simd/row-inl.h"

namespace octavo::cpu::HWY_NAMESPACE {

constexpr Kernels kKernels = {
    .isa = kIsa,
    .multiply = {multiply<float>, multiply<hwy::float16_t>, multiply<hwy::bfloat16_t>},
    .add_steps = {add_steps<float>, add_steps<hwy::float16_t>, add_steps<hwy::bfloat16_t>},
    .narrow = {narrow<float>, narrow<hwy::float16_t>, narrow<hwy::bfloat16_t>},
    .multiply_mxfp4_row = multiply_mxfp4_row,
    .widen_mxfp4 = widen_mxfp4,
    .scale_by = scale_by,
    .blend = blend,
    .normalise = normalise,
    .activate = activate,
    .activate_clamped = activate_clamped,
    .sigmoid_gate = sigmoid_gate,
    .soft_cap = soft_cap,
    .rotate = rotate,
    .exponentiate = exponentiate,
    .convolve = convolve,
    .recur = recur,
    .scale_logits = scale_logits,
    .sum_exp = sum_exp,
    .find_at_least = find_at_least,
    .count_at_least = count_at_least,
};

}  // namespace octavo::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace octavo::cpu {

Kernels choose_kernels(const char* cap) {
  struct Choice {
    int64_t target;  // Highway gives better targets lower bits.
    const Kernels* kernels;
  };
#define OCTAVO_CHOICE(TARGET, NAMESPACE) {TARGET, &NAMESPACE::kKernels},
  const Choice choices[] = {HWY_VISIT_TARGETS(OCTAVO_CHOICE)};
#undef OCTAVO_CHOICE

  const std::string wanted = cap;
  int64_t allowed = wanted.empty() ? -1 : wanted == "baseline" ? HWY_STATIC_TARGET : 0;
  std::string names;
  for (const Choice& choice : choices) {
    if (wanted == choice.kernels->isa) allowed = ~(choice.target - 1);
    if (choice.target != HWY_STATIC_TARGET) names += std::string(choice.kernels->isa) + ", ";
  }
  if (allowed == 0) {
    names += HWY_STATIC_DISPATCH(kIsa);
    throw backend::Failure(OCTAVO_UNSUPPORTED, "OCTAVO_CPU_ISA must be one of " + names + ", not '" + wanted + "'");
  }
  allowed &= HWY_SUPPORTED_TARGETS;
  Choice best = {HWY_STATIC_TARGET, &HWY_STATIC_DISPATCH(kKernels)};
  for (const Choice& choice : choices) {
    if ((choice.target & allowed) != 0 && choice.target < best.target) best = choice;
  }
  return *best.kernels;
}

}  // namespace octavo::cpu
#endif
