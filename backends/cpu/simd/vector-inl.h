// What all the inner loops share. kernels.cpp includes each file of this folder once for each instruction set.

#if defined(OCTAVO_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_CPU_VECTOR_INL_H
#undef OCTAVO_CPU_VECTOR_INL_H
#else
#define OCTAVO_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/strip.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);

// A 32-bit word, or a byte, for each lane of a Vector.
using Words = hn::RebindToSigned<Floats>;
using Word = hn::Vec<Words>;
constexpr Words kWords;
constexpr hn::Rebind<uint8_t, Floats> kBytes;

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

HWY_INLINE auto load_bytes(const std::byte* from) { return hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(from)); }

template <typename T>
HWY_INLINE Vector load_floats(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, from);
  } else if constexpr (std::is_same_v<T, Fp8>) {
    const hn::Rebind<int16_t, Floats> shorts;
    const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(from));
    const auto bits = hn::AndNot(hn::Set(shorts, 0x4000), hn::ShiftLeft<7>(hn::PromoteTo(shorts, bytes)));
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, Floats>(), from));
  }
}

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

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
