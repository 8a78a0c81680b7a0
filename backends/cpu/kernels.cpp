#include "cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "common/entry.h"

// Highway includes this file again for each target. The others would add build time and no speed.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/integer-inl.h"
#include "cpu/simd/logits-inl.h"
#include "cpu/simd/product-inl.h"
#include "cpu/simd/recurrence-inl.h"
#include "cpu/simd/row-inl.h"
#include "cpu/simd/widen-inl.h"

namespace octavo::cpu::HWY_NAMESPACE {

constexpr Kernels kKernels = {
    .isa = kIsa,
    .multiply = {multiply<float>, multiply<hwy::float16_t>, multiply<hwy::bfloat16_t>, multiply<Fp8>},
    .add_steps = {add_steps<float>, add_steps<hwy::float16_t>, add_steps<hwy::bfloat16_t>, add_steps<Fp8>},
    .narrow = {narrow<float>, narrow<hwy::float16_t>, narrow<hwy::bfloat16_t>},
    .narrow_fp8 = narrow_fp8,
    .widening = {{}, kWidening<OCTAVO_MXFP4>, kWidening<OCTAVO_INT4>, kWidening<OCTAVO_INT8>, kWidening<OCTAVO_FP8>},
    .int4 = kIntegers<WithoutDot<OCTAVO_INT4>>,
    .int8 = kIntegers<WithoutDot<OCTAVO_INT8>>,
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

// The same but for integer products, which use the dot-product instructions.
constexpr Kernels kDotKernels = [] {
  Kernels kernels = kKernels;
  kernels.isa = kDotIsa;
  kernels.int4 = kIntegers<Dot<OCTAVO_INT4>>;
  kernels.int8 = kIntegers<Dot<OCTAVO_INT8>>;
  return kernels;
}();

}  // namespace octavo::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace octavo::cpu {

Kernels choose_kernels(const char* cap) {
  struct Choice {
    int64_t target;  // Highway gives better targets lower bits.
    const Kernels* kernels;
    bool (*has_extension)();
  };
#define OCTAVO_CHOICES(TARGET, NAMESPACE) \
  {TARGET, &NAMESPACE::kDotKernels, NAMESPACE::has_dot}, {TARGET, &NAMESPACE::kKernels, nullptr},
  std::vector<Choice> choices = {HWY_VISIT_TARGETS(OCTAVO_CHOICES)};
#undef OCTAVO_CHOICES
  std::erase_if(choices, [](const Choice& choice) { return choice.kernels->isa == nullptr; });
  std::ranges::stable_sort(choices, {}, &Choice::target);

  const std::string wanted = cap;
  const int64_t supported = HWY_SUPPORTED_TARGETS | HWY_STATIC_TARGET;
  bool allowed = wanted.empty();
  std::string names;
  for (const auto& [target, kernels, has_extension] : choices) {
    allowed = allowed || wanted == kernels->isa;
    if (allowed && (target & supported) != 0 && (!has_extension || has_extension())) return *kernels;
    names += (names.empty() ? "" : ", ") + std::string(kernels->isa);
  }
  if (wanted == "baseline") return HWY_STATIC_DISPATCH(kKernels);
  throw backend::Failure(OCTAVO_UNSUPPORTED, "OCTAVO_CPU_ISA must be one of " + names + ", not '" + wanted + "'");
}

}  // namespace octavo::cpu
#endif
