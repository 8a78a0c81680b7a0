#include "cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "common/entry.h"

#ifndef OCTAVO_CPU_CHOICE
#define OCTAVO_CPU_CHOICE
namespace octavo::cpu {

struct Choice {
  int64_t target;  // Highway gives better targets lower bits.
  Kernels kernels;
  bool (*has_extensions)();
};

}  // namespace octavo::cpu
#endif

// Highway includes this file again for each target. The others would add build time and no speed.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/integer-inl.h"
#include "cpu/simd/integer-tiles-inl.h"
#include "cpu/simd/logits-inl.h"
#include "cpu/simd/pair-inl.h"
#include "cpu/simd/product-inl.h"
#include "cpu/simd/recurrence-inl.h"
#include "cpu/simd/row-inl.h"
#include "cpu/simd/widen-inl.h"

namespace octavo::cpu::HWY_NAMESPACE {

constexpr Kernels kKernels = {
    .isa = kIsa,
    .multiply = {multiply<float>, multiply<hwy::float16_t>, multiply<hwy::bfloat16_t>, multiply<Fp8>},
    .add_steps = {add_steps<float>, add_steps<hwy::float16_t>, add_steps<hwy::bfloat16_t>, add_steps<Fp8>},
    .blocking = {.one_pass_rows = kAccumulators * kLanes / kPanelWidth},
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
    .logits = {scale_logits, sum_exp, find_at_least, count_at_least},
};

// Each extension builds on the last.
inline void add_choices(std::vector<Choice>& choices) {
  Kernels kernels = kKernels;
  choices.push_back({HWY_TARGET, kernels, [] { return true; }});
  if (kDotIsa == nullptr) return;
  kernels.isa = kDotIsa;
  kernels.int4 = kIntegers<Dot<OCTAVO_INT4>>;
  kernels.int8 = kIntegers<Dot<OCTAVO_INT8>>;
  choices.push_back({HWY_TARGET, kernels, has_dot});
#if HWY_TARGET == HWY_AVX3
  kernels.isa = "avx512-bf16";
  kernels.pairs = {round_to_pairs, multiply_even<Bf16Pair>, kernels.blocking};
  choices.push_back({HWY_TARGET, kernels, [] { return has_dot() && has_fast_pairs(); }});
  kernels.isa = "amx";
  kernels.int4.multiply = multiply_integers<IntegerTiles<OCTAVO_INT4>::add>;
  kernels.int8.multiply = multiply_integers<IntegerTiles<OCTAVO_INT8>::add>;
  kernels.pairs = {round_to_pairs, multiply_tiles, {.tile_rows = kMostTileRows, .rows = 256, .depth = 2048}};
  choices.push_back({HWY_TARGET, kernels, [] { return has_dot() && has_pairs() && amx::enable(); }});
#endif
}

}  // namespace octavo::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace octavo::cpu {

Kernels choose_kernels(const char* cap) {
  std::vector<Choice> choices;
#define OCTAVO_ADD_CHOICES(TARGET, NAMESPACE) NAMESPACE::add_choices(choices);
  HWY_VISIT_TARGETS(OCTAVO_ADD_CHOICES)
#undef OCTAVO_ADD_CHOICES
  std::ranges::reverse(choices);
  std::ranges::stable_sort(choices, {}, &Choice::target);

  const std::string wanted = cap;
  const int64_t supported = HWY_SUPPORTED_TARGETS | HWY_STATIC_TARGET;
  bool allowed = wanted.empty();
  std::string names;
  for (const auto& [target, kernels, has_extensions] : choices) {
    allowed = allowed || wanted == kernels.isa;
    if (allowed && (target & supported) != 0 && has_extensions()) return kernels;
    names += (names.empty() ? "" : ", ") + std::string(kernels.isa);
  }
  if (wanted == "baseline") return HWY_STATIC_DISPATCH(kKernels);
  throw backend::Failure(OCTAVO_UNSUPPORTED, "OCTAVO_CPU_ISA must be one of " + names + ", not '" + wanted + "'");
}

}  // namespace octavo::cpu
#endif
