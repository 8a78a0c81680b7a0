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

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);

#if HWY_TARGET == HWY_AVX3
constexpr const char* kIsa = "avx512";
constexpr int kAccumulators = 24;
#elif HWY_TARGET == HWY_AVX2
constexpr const char* kIsa = "avx2";
constexpr int kAccumulators = 12;
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES
constexpr const char* kIsa = "neon";
constexpr int kAccumulators = 24;
#else
constexpr const char* kIsa = "baseline";
constexpr int kAccumulators = 12;
#endif

HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }

// ---- Products ----

// The vector of a strip that starts at `column`, for step kStep (0 or 1) of the pair of steps at `pair`.
template <int kStep, typename T>
HWY_INLINE Vector load_step(const T* pair, int column) {
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const hn::RebindToUnsigned<Floats> words;
    const auto both = hn::BitCast(words, hn::LoadU(hn::Repartition<T, Floats>(), pair + 2 * column));
    return hn::BitCast(kFloats, kStep == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(words, 0xFFFF0000)));
  } else if constexpr (std::is_same_v<T, hwy::float16_t>) {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, Floats>(), pair + kStep * kStripWidth + column));
  } else {
    return hn::LoadU(kFloats, pair + kStep * kStripWidth + column);
  }
}

// In place. Left to choose among x86's three forms of the instruction, GCC moves sums between registers and spills
// them.
HWY_INLINE void add_product(Vector a, Vector b, Vector& sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// The outputs of kRows rows and kStrips strips, held in registers while whole pairs of steps are added to them. Every
// loop over them must be unrolled.
template <typename T, int kRows, int kStrips>
class Tile {
 public:
  static HWY_INLINE void multiply(const Product& product, int first_row, int first_strip) {
    Sums sums;
    const float* start = product.start + first_row * product.start_stride + first_strip * kStripWidth;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::LoadU(kFloats, start + i / kVectors * product.start_stride + i % kVectors * kLanes);
    }

    const float* left = product.left + first_row * product.left_stride;
    const std::byte* const* run = product.strips + first_strip;
    const std::byte* upcoming = product.upcoming;
    for (int done = 0; done < product.depth; done += product.run_depth, run += kPanelStrips) {
      Strips strips;
#pragma GCC unroll 4
      for (int s = 0; s < kStrips; ++s) strips[s] = reinterpret_cast<const T*>(run[s]);
      const float* const end = left + (std::min(product.run_depth, product.depth - done) & ~1);
      for (; left != end; left += 2, upcoming += product.upcoming_step) {
        add_step<0>(left, product.left_stride, strips, sums);
        add_step<1>(left, product.left_stride, strips, sums);
        advance(strips);
        __builtin_prefetch(upcoming, 0, 2);
      }
    }

    float* const out = product.out + first_row * product.out_stride + first_strip * kStripWidth;
    const size_t out_stride = product.out_stride;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(sums[i], kFloats, out + i / kVectors * out_stride + i % kVectors * kLanes);
    }
  }

 private:
  static constexpr int kVectors = kStrips * kStripWidth / kLanes;
  static constexpr int kPairSize = 2 * kStripWidth;
  static constexpr int kPrefetchDistance = 512 / sizeof(T);
  using Sums = Vector[kRows * kVectors];
  using Strips = const T* [kStrips];

  static HWY_INLINE void advance(Strips& strips) {
#pragma GCC unroll 4
    for (int s = 0; s < kStrips; ++s) {
      __builtin_prefetch(strips[s] + kPrefetchDistance);
      strips[s] += kPairSize;
    }
  }

  template <int kStep>
  static HWY_INLINE void add_step(const float* left, size_t left_stride, const Strips& strips, Sums& sums) {
    const auto factor = [&](int row) HWY_ATTR { return splat(left[row * left_stride + kStep]); };
    const auto right = [&](int v) HWY_ATTR {
      return load_step<kStep>(strips[v * kLanes / kStripWidth], v * kLanes % kStripWidth);
    };
    // The tile's shorter side stays in registers while the other passes through.
    constexpr bool kTall = kRows >= kVectors;
    constexpr int kHeld = kTall ? kVectors : kRows, kPassing = kTall ? kRows : kVectors;
    Vector held[kHeld];
#pragma GCC unroll 16
    for (int h = 0; h < kHeld; ++h) held[h] = kTall ? right(h) : factor(h);
#pragma GCC unroll 16
    for (int p = 0; p < kPassing; ++p) {
      const Vector passing = kTall ? factor(p) : right(p);
#pragma GCC unroll 16
      for (int h = 0; h < kHeld; ++h) add_product(held[h], passing, sums[kTall ? p * kVectors + h : h * kVectors + p]);
    }
  }
};

// Takes as many strips at once as the registers hold, since few rows need many to hide the latency of their sums.
template <typename T, int kRows>
HWY_NOINLINE void multiply_rows(const Product& product, int first_row) {
  constexpr int kFit = kAccumulators * kLanes / (kRows * kStripWidth);
  constexpr int kStrips = kFit >= 4 ? 4 : kFit >= 2 ? 2 : 1;
  for (int strip = 0; strip < product.strip_count; strip += kStrips) {
    Tile<T, kRows, kStrips>::multiply(product, first_row, strip);
  }
}

template <typename T, int kRows = std::min(kTileRows, kAccumulators* kLanes / kStripWidth)>
HWY_INLINE void multiply_from(const Product& product, int row) {
  for (; row + kRows <= product.rows; row += kRows) multiply_rows<T, kRows>(product, row);
  if constexpr (kRows > 1) multiply_from<T, kRows - 1>(product, row);
}

// Outside the tile, where a second exit from the loop would cost registers.
template <typename T>
void add_odd_step(const Product& product) {
  const int step = product.depth - 1;
  const std::byte* const* run = product.strips + step / product.run_depth * kPanelStrips;
  const size_t pair = strip_index<T>(step % product.run_depth, 0);
  for (int column = 0; column < product.strip_count * kStripWidth; column += kLanes) {
    const Vector right =
        load_step<0>(reinterpret_cast<const T*>(run[column / kStripWidth]) + pair, column % kStripWidth);
    for (int row = 0; row < product.rows; ++row) {
      float* const out = product.out + row * product.out_stride + column;
      const Vector factor = splat(product.left[row * product.left_stride + step]);
      hn::StoreU(hn::MulAdd(factor, right, hn::LoadU(kFloats, out)), kFloats, out);
    }
  }
}

template <typename T>
void multiply(const Product& product) {
  multiply_from<T>(product, 0);
  if (product.depth % 2 != 0) add_odd_step<T>(product);
}

// ---- Rows ----

// The part of a row that one vector covers. The last part may be short, and then goes through the same arithmetic.
template <bool kWhole>
struct Part {
  int offset, count;

  HWY_INLINE Vector load(const float* row, float padding = 0) const {
    if constexpr (kWhole) return hn::LoadU(kFloats, row + offset);
    return hn::LoadNOr(splat(padding), kFloats, row + offset, count);
  }
  template <typename V, typename T>
  HWY_INLINE void store(V vector, T* row) const {
    if constexpr (kWhole) return hn::StoreU(vector, hn::DFromV<V>(), row + offset);
    hn::StoreN(vector, hn::DFromV<V>(), row + offset, count);
  }
};

template <typename Body>
HWY_INLINE void for_parts(int count, const Body& body) {
  int offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(Part<true>{offset, kLanes});
  if (offset < count) body(Part<false>{offset, count - offset});
}

// Within 2 ulp. Exactly 1 at 0 and exactly 0 below -87, so never subnormal; levels off above 88.
HWY_INLINE Vector exp(Vector x) {
  const Vector rounder = splat(0x1.8p23F + 127);  // Adding it leaves a biased exponent in the low bits.
  const Vector clamped = hn::IfThenElse(hn::Gt(x, splat(88)), splat(88), x);
  const Vector biased = hn::MulAdd(clamped, splat(1.44269504F), rounder);
  const Vector power = hn::Sub(biased, rounder);
  const Vector rest = hn::MulAdd(power, splat(2.12194440e-4F), hn::MulAdd(power, splat(-0.693359375F), clamped));
  Vector series = splat(1.0F / 5040);
#pragma GCC unroll 8
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, splat(term));
  }
  const Vector scale = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), biased)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, scale));
}

// x * sigmoid(y)
HWY_INLINE Vector times_sigmoid(Vector x, Vector y) { return hn::Div(x, hn::Add(splat(1), exp(hn::Neg(y)))); }

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
HWY_INLINE Vector gelu(Vector x) {
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3275911F * 0.70710678F), splat(1)));
  Vector series = splat(1.061405429F / 2);
#pragma GCC unroll 8
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F}) {
    series = hn::MulAdd(series, t, splat(term / 2));
  }
  const Vector tail = hn::Mul(series, exp(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

HWY_INLINE Vector activation(OctavoActivationKind kind, Vector x) {
  constexpr float kTanhScale = 2 * 0.7978845608F;  // (1 + tanh(y)) / 2 is sigmoid(2 y).
  switch (kind) {
    case OCTAVO_SILU: return times_sigmoid(x, x);
    case OCTAVO_GELU: return gelu(x);
    case OCTAVO_GELU_TANH:
      return times_sigmoid(x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kTanhScale * 0.044715F), splat(kTanhScale))));
    case OCTAVO_RELU: break;
  }
  return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
}

void activate(OctavoActivationKind kind, const float* in, const float* gate, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    const Vector value = activation(kind, part.load(in));
    part.store(gate ? hn::Mul(value, part.load(gate)) : value, out);
  });
}

template <typename T>
void narrow(const float* in, int count, void* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    if constexpr (std::is_same_v<T, float>) {
      part.store(part.load(in), static_cast<T*>(out));
    } else {
      const auto narrowed = hn::DemoteTo(hn::Rebind<T, Floats>(), part.load(in));
      part.store(hn::BitCast(hn::Rebind<uint16_t, Floats>(), narrowed), static_cast<uint16_t*>(out));
    }
  });
}

void scale_by(const float* in, float factor, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR { part.store(hn::Mul(part.load(in), splat(factor)), out); });
}

void blend(const float* a, float a_scale, const float* b, float b_scale, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    part.store(hn::MulAdd(part.load(a), splat(a_scale), hn::Mul(part.load(b), splat(b_scale))), out);
  });
}

void normalise(const float* in, int count, const Normalisation& how, float* out) {
  float mean = 0;
  if (how.kind == OCTAVO_NORM_LAYER) {
    Vector sums = splat(0);
    for_parts(count, [&](auto part) HWY_ATTR { sums = hn::Add(sums, part.load(in)); });
    mean = hn::ReduceSum(kFloats, sums) / count;
  }
  Vector squares = splat(0);
  for_parts(count, [&](auto part) HWY_ATTR {
    const Vector centred = hn::Sub(part.load(in, mean), splat(mean));
    squares = hn::MulAdd(centred, centred, squares);
  });
  const Vector scale = splat(1 / std::sqrt(hn::ReduceSum(kFloats, squares) / count + how.epsilon));
  for_parts(count, [&](auto part) HWY_ATTR {
    const Vector unit = hn::Mul(hn::Sub(part.load(in), splat(mean)), scale);
    part.store(hn::MulAdd(unit, part.load(how.weight), how.bias ? part.load(how.bias) : splat(0)), out);
  });
}

void rotate(float* x, const float* cosines, const float* sines, int pairs) {
  for_parts(pairs, [&](auto part) HWY_ATTR {
    const Vector first = part.load(x), second = part.load(x + pairs);
    const Vector cosine = part.load(cosines), sine = part.load(sines);
    part.store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), x);
    part.store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), x + pairs);
  });
}

SoftmaxScale exponentiate(float* x, int count) {
  Vector maxima = splat(-INFINITY);
  for_parts(count, [&](auto part) HWY_ATTR { maxima = hn::Max(maxima, part.load(x, -INFINITY)); });
  maxima = hn::MaxOfLanes(kFloats, maxima);
  Vector sums = splat(0);
  for_parts(count, [&](auto part) HWY_ATTR {
    const Vector weights = exp(hn::Sub(part.load(x, -INFINITY), maxima));
    sums = hn::Add(sums, weights);
    hn::StoreU(weights, kFloats, x + part.offset);
  });
  return {hn::GetLane(maxima), hn::ReduceSum(kFloats, sums)};
}

// ---- Logits ----

float scale_logits(const float* in, float divisor, int count, float* out) {
  Vector maxima = splat(-INFINITY);
  for_parts(count, [&](auto part) HWY_ATTR {
    Vector x = part.load(in, -INFINITY);
    if (divisor != 1) x = hn::Div(x, splat(divisor));
    x = hn::IfThenElse(hn::IsNaN(x), splat(-INFINITY), x);
    maxima = hn::Max(maxima, x);
    part.store(x, out);
  });
  return hn::ReduceMax(kFloats, maxima);
}

double sum_exp(const float* x, int count, float max, float floor) {
  constexpr int kBlock = 512;  // Short enough that a sum in F32 loses next to nothing.
  double total = 0;
  for (int begin = 0; begin < count; begin += kBlock) {
    Vector sums = splat(0);
    for_parts(std::min(kBlock, count - begin), [&](auto part) HWY_ATTR {
      const Vector logits = part.load(x + begin, -INFINITY);
      sums = hn::Add(sums, hn::IfThenElseZero(hn::Ge(logits, splat(floor)), exp(hn::Sub(logits, splat(max)))));
    });
    total += hn::ReduceSum(kFloats, sums);
  }
  return total;
}

int find_at_least(const float* x, int begin, int count, float floor) {
  for (; begin + kLanes <= count; begin += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Ge(hn::LoadU(kFloats, x + begin), splat(floor)));
    if (lane >= 0) return begin + static_cast<int>(lane);
  }
  while (begin < count && x[begin] < floor) ++begin;
  return begin;
}

int count_at_least(const float* x, int count, float floor) {
  size_t found = 0;
  for_parts(count,
            [&](auto part) HWY_ATTR { found += hn::CountTrue(kFloats, hn::Ge(part.load(x, NAN), splat(floor))); });
  return static_cast<int>(found);
}

constexpr Kernels kKernels = {
    .isa = kIsa,
    .multiply = {multiply<float>, multiply<hwy::float16_t>, multiply<hwy::bfloat16_t>},
    .narrow = {narrow<float>, narrow<hwy::float16_t>, narrow<hwy::bfloat16_t>},
    .scale_by = scale_by,
    .blend = blend,
    .normalise = normalise,
    .activate = activate,
    .rotate = rotate,
    .exponentiate = exponentiate,
    .scale_logits = scale_logits,
    .sum_exp = sum_exp,
    .find_at_least = find_at_least,
    .count_at_least = count_at_least,
};

}  // namespace
}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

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
