// The sampler's passes over a row of logits.

#include <algorithm>
#include <cmath>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

inline float scale_logits(const float* in, float divisor, int count, float* out) {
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

inline double sum_exp(const float* x, int count, float max, float floor) {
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

inline int find_at_least(const float* x, int begin, int count, float floor) {
  for (; begin + kLanes <= count; begin += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Ge(hn::LoadU(kFloats, x + begin), splat(floor)));
    if (lane >= 0) return begin + static_cast<int>(lane);
  }
  while (begin < count && x[begin] < floor) ++begin;
  return begin;
}

inline int count_at_least(const float* x, int count, float floor) {
  size_t found = 0;
  for_parts(count,
            [&](auto part) HWY_ATTR { found += hn::CountTrue(kFloats, hn::Ge(part.load(x, NAN), splat(floor))); });
  return static_cast<int>(found);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
