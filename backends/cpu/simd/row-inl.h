// Functions of one row: activations, norms, rotations and softmax.

#include <cmath>

#include "cpu/kernels.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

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

HWY_INLINE Vector quick_gelu(Vector x) { return times_sigmoid(x, hn::Mul(x, splat(1.702F))); }

HWY_INLINE Vector activation(OctavoActivationKind kind, Vector x) {
  constexpr float kTanhScale = 2 * 0.7978845608F;  // (1 + tanh(y)) / 2 is sigmoid(2 y).
  switch (kind) {
    case OCTAVO_SILU: return times_sigmoid(x, x);
    case OCTAVO_GELU: return gelu(x);
    case OCTAVO_GELU_TANH:
      return times_sigmoid(x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kTanhScale * 0.044715F), splat(kTanhScale))));
    case OCTAVO_GELU_QUICK: return quick_gelu(x);
    case OCTAVO_RELU: break;
  }
  return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
}

inline void activate(OctavoActivationKind kind, const float* in, const float* gate, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    const Vector value = activation(kind, part.load(in));
    part.store(gate ? hn::Mul(value, part.load(gate)) : value, out);
  });
}

inline void activate_clamped(const float* in, const float* gate, float limit, int count, float* out) {
  const auto at_most = [limit](Vector x) HWY_ATTR { return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x); };
  for_parts(count, [&](auto part) HWY_ATTR {
    const Vector x = at_most(part.load(in)), y = part.load(gate);
    const Vector factor = hn::Add(hn::CopySignToAbs(at_most(hn::Abs(y)), y), splat(1));
    part.store(hn::Mul(quick_gelu(x), factor), out);
  });
}

inline void sigmoid_gate(const float* in, const float* gate, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR { part.store(times_sigmoid(part.load(in), part.load(gate)), out); });
}

// Near zero the exponential's form cancels, and Taylor's series takes over.
HWY_INLINE Vector tanh(Vector x) {
  const Vector square = hn::Mul(x, x);
  Vector series = splat(-1382.0F / 155925);
#pragma GCC unroll 8
  for (const float term : {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, square, splat(term));
  }
  const Vector small = exp(hn::Mul(hn::Abs(x), splat(-2)));
  const Vector ratio = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  return hn::IfThenElse(hn::Lt(square, splat(0.16F)), hn::Mul(series, x), hn::CopySign(ratio, x));
}

inline void soft_cap(float* x, int count, float cap) {
  const Vector inverse = splat(1 / cap);
  for_parts(count,
            [&](auto part) HWY_ATTR { part.store(hn::Mul(tanh(hn::Mul(part.load(x), inverse)), splat(cap)), x); });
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

// Adding a power of two that is 2^20 times a number's own rounds it to three bits, and leaves those in the sum's last.
inline void narrow_fp8(const float* in, float scale, int count, Fp8* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    const Word bits = hn::BitCast(kWords, hn::Div(part.load(in), splat(scale)));
    const Word magnitude = hn::Min(hn::And(bits, hn::Set(kWords, INT32_MAX)), hn::BitCast(kWords, splat(448)));
    const Word binade = hn::Max(hn::Sub(hn::ShiftRight<23>(magnitude), hn::Set(kWords, 127 - 6)), hn::Zero(kWords));
    const Word rounder = hn::ShiftLeft<23>(hn::Add(binade, hn::Set(kWords, 127 - 6 + 20)));
    const Word sum = hn::BitCast(kWords, hn::Add(hn::BitCast(kFloats, magnitude), hn::BitCast(kFloats, rounder)));
    const Word code = hn::Add(hn::Sub(sum, rounder), hn::ShiftLeft<3>(binade));
    const Word sign = hn::And(hn::ShiftRight<24>(bits), hn::Set(kWords, 0x80));
    hn::StoreU(hn::DemoteTo(kBytes, hn::Or(code, sign)), kBytes, reinterpret_cast<uint8_t*>(out) + part.offset);
  });
}

inline void scale_by(const float* in, float factor, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR { part.store(hn::Mul(part.load(in), splat(factor)), out); });
}

inline void blend(const float* a, float a_scale, const float* b, float b_scale, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    part.store(hn::MulAdd(part.load(a), splat(a_scale), hn::Mul(part.load(b), splat(b_scale))), out);
  });
}

inline void normalise(const float* in, int count, const Normalisation& how, float* out) {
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
    const Vector weight = hn::Add(how.weight ? part.load(how.weight) : splat(0), splat(how.weight_offset));
    part.store(hn::MulAdd(unit, weight, how.bias ? part.load(how.bias) : splat(0)), out);
  });
}

inline void rotate(float* x, const float* cosines, const float* sines, int pairs) {
  for_parts(pairs, [&](auto part) HWY_ATTR {
    const Vector first = part.load(x), second = part.load(x + pairs);
    const Vector cosine = part.load(cosines), sine = part.load(sines);
    part.store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), x);
    part.store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), x + pairs);
  });
}

inline SoftmaxScale exponentiate(float* x, int count) {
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

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
