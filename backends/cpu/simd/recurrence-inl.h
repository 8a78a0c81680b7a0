// The gated delta rule's convolution and recurrence.

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

inline void convolve(const Convolution& convolution, const float* in, int count, float* out) {
  for_parts(count, [&](auto part) HWY_ATTR {
    Vector sum = splat(0);
    for (int tap = 0; tap < convolution.taps; ++tap) {
      const Vector weight = part.load(convolution.weights + tap * convolution.weight_stride);
      sum = hn::MulAdd(weight, part.load(in + tap * convolution.in_stride), sum);
    }
    part.store(times_sigmoid(sum, sum), out);
  });
}

// One pass over the state updates it for a token, reads it with that token's query, and recalls it with the next one's
// key. The first token's recall is a pass of its own, with the same chain of multiply-adds.
HWY_INLINE void recur_columns(const Recurrence& recurrence, int column) {
  const int key_dim = recurrence.key_dim;
  const size_t stride = recurrence.stride;
  float* const state = recurrence.state + column;
  Vector recalled[2] = {splat(0), splat(0)};
  for (int i = 0; i < key_dim; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      const float* const cell = state + i * kStateWidth + v * kLanes;
      __builtin_prefetch(cell + 16 * kStateWidth);
      recalled[v] = hn::MulAdd(splat(recurrence.keys[i]), hn::LoadU(kFloats, cell), recalled[v]);
    }
  }
  for (int token = 0; token < recurrence.tokens; ++token) {
    const float* const query = recurrence.queries + token * stride;
    const float* const key = recurrence.keys + token * stride;
    const float* const next_key = recurrence.keys + std::min(token + 1, recurrence.tokens - 1) * stride;
    float* const value = recurrence.values + token * stride + column;
    const Vector decay = splat(recurrence.decays[token]);
    Vector change[2], read[2];
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      const Vector error = hn::NegMulAdd(decay, recalled[v], hn::LoadU(kFloats, value + v * kLanes));
      change[v] = hn::Mul(error, splat(recurrence.strengths[token]));
      read[v] = recalled[v] = splat(0);
    }
    for (int i = 0; i < key_dim; ++i) {
      const Vector q = splat(query[i]), k = splat(key[i]), next_k = splat(next_key[i]);
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        float* const cell = state + i * kStateWidth + v * kLanes;
        // The decayed state alone may be subnormal, which is slow, so it is the product that is fused.
        const Vector updated = hn::MulAdd(decay, hn::LoadU(kFloats, cell), hn::Mul(k, change[v]));
        hn::StoreU(updated, kFloats, cell);
        read[v] = hn::MulAdd(q, updated, read[v]);
        recalled[v] = hn::MulAdd(next_k, updated, recalled[v]);
      }
    }
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) hn::StoreU(read[v], kFloats, value + v * kLanes);
  }
}

inline void recur(const Recurrence& recurrence) {
  for (int column = 0; column < kStateWidth; column += 2 * kLanes) recur_columns(recurrence, column);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
