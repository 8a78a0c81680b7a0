// The arithmetic of attention outside the tensor cores. Every kernel uses these functions in the same order, which is
// why a row's bits do not depend on the kernel.
//
// A warp holds 16 rows as tensor cores leave them: x[j][2 h + i] is at row 8 h + lane / 4 and column
// 8 j + 2 (lane % 4) + i. Maxima are scaled scores, in powers of 2.

#pragma once

#include <cfloat>
#include <cmath>
#include <numbers>

#include "cuda/attention/addressing.cuh"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::attention {

// A tile's weights are summed in quarters, so that four warps can share the tile.
inline constexpr int kQuarters = 4;
constexpr int quarter_keys(int width) { return tile_keys(width) / kQuarters; }

// A tile's weights as the left operands of their product with the values.
template <int Width>
using Weights = uint32_t[tile_blocks(Width)][4];

__device__ inline float power_of_2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ inline float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// See Scoring. The instruction for tanh is good to 11 bits only, and the cap would multiply its error.
template <int N>
__device__ inline void apply_softcap(float (&scores)[N][4], float squeeze) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[j][i] = fmaf(reciprocal(1 + power_of_2(scores[j][i] * squeeze)), -2, 1);
  }
}

// Hides the keys for which `is_hidden(half, key)`, whatever their scores are. Keys count from this thread's first.
template <int N, typename Predicate>
__device__ inline void hide(float (&scores)[N][4], const Predicate& is_hidden) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (is_hidden(i / 2, 8 * j + i % 2)) scores[j][i] = -INFINITY;
    }
  }
}

// Caps the scores, and hides the keys that each row does not see.
template <int N>
__device__ inline void cap_and_mask(float (&scores)[N][4], const Problem& problem, int first_key,
                                    const Sight (&sights)[2]) {
  const int own_key = first_key + threadIdx.x % 4 * 2, window = problem.layer.window;
  if (problem.scoring.squeeze > 0) apply_softcap(scores, problem.scoring.squeeze);
  if (first_key + 8 * N - 1 > sights[0].last_seen) {
    hide(scores, [&](int half, int key) { return key > sights[half].last_seen - own_key; });
  }
  if (first_key <= sights[1].position - window) {
    hide(scores, [&](int half, int key) { return key <= sights[half].position - window - own_key; });
  }
}

template <int N>
__device__ inline float row_max(const float (&scores)[N][4], int half) {
  float even = scores[0][2 * half], odd = scores[0][2 * half + 1];
#pragma unroll
  for (int j = 1; j < N; ++j) {
    even = fmaxf(even, scores[j][2 * half]);
    odd = fmaxf(odd, scores[j][2 * half + 1]);
  }
  float max = fmaxf(even, odd);
  max = fmaxf(max, __shfl_xor_sync(kAllLanes, max, 1));
  return fmaxf(max, __shfl_xor_sync(kAllLanes, max, 2));
}

// This thread's share of a quarter's weights.
template <int Width, int N>
__device__ inline float quarter_sum(const float (&weights)[N][4], int half, int quarter) {
  constexpr int kChunks = quarter_keys(Width) / 8;
  float sum = weights[kChunks * quarter][2 * half];
#pragma unroll
  for (int i = 1; i < 2 * kChunks; ++i) sum += weights[kChunks * quarter + i / 2][2 * half + i % 2];
  return sum;
}

// Rounds weights into the left operands of their product with the values.
template <typename T, int N>
__device__ inline void pack_weights(uint32_t (&packed)[N / 2][4], const float (&weights)[N][4]) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
    packed[j / 2][j % 2 * 2] = pack<T>(weights[j][0], weights[j][1]);
    packed[j / 2][j % 2 * 2 + 1] = pack<T>(weights[j][2], weights[j][3]);
  }
}

template <int N>
__device__ inline void scale_rows(float (&sums)[N][4], const float (&factors)[2]) {
#pragma unroll
  for (int j = 0; j < N; ++j) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[j][i] *= factors[i / 2];
  }
}

template <int N>
__device__ inline void clear(float (&sums)[N][4]) {
#pragma unroll
  for (int j = 0; j < N; ++j) sums[j][0] = sums[j][1] = sums[j][2] = sums[j][3] = 0;
}

// The largest score of a run of keys and the sum of their weights. An empty run's maximum is finite, so that a masked
// tile or segment changes nothing without a special case.
struct Mass {
  float max = -FLT_MAX;
  float sum = 0;
};

// One row's online softmax within a segment.
class SegmentSoftmax {
 public:
  // Turns a tile's scores into weights. Returns the factor for what was accumulated before it.
  template <int N>
  __device__ float weigh(float (&scores)[N][4], int half, float tile_max, float scale) {
    const float max = fmaxf(mass_.max, tile_max * scale);
    const float factor = power_of_2(mass_.max - max);
    mass_.max = max;
#pragma unroll
    for (int j = 0; j < N; ++j) {
      scores[j][2 * half] = power_of_2(fmaf(scores[j][2 * half], scale, -max));
      scores[j][2 * half + 1] = power_of_2(fmaf(scores[j][2 * half + 1], scale, -max));
    }
    return factor;
  }

  __device__ void add(float factor, const float (&quarters)[kQuarters]) {
    mass_.sum = fmaf(mass_.sum, factor, (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]));
  }

  // Returns the segment's mass, and starts the next segment.
  __device__ Mass close() {
    Mass mass = mass_;
    mass.sum += __shfl_xor_sync(kAllLanes, mass.sum, 1);
    mass.sum += __shfl_xor_sync(kAllLanes, mass.sum, 2);
    mass_ = {};
    return mass;
  }

 private:
  Mass mass_;  // The sum is this thread's share.
};

// Joins an accumulator to that of the segments before it.
struct Fold {
  float earlier, later;

  __device__ float operator()(float total, float segment) const { return fmaf(segment, later, total * earlier); }
};

// Adds a segment to `total`. Adding to an empty total is exact, so a kernel may copy instead.
__device__ inline Fold fold_mass(Mass& total, Mass segment) {
  const float max = fmaxf(total.max, segment.max);
  const Fold fold = {power_of_2(total.max - max), power_of_2(segment.max - max)};
  total = {max, fold(total.sum, segment.sum)};
  return fold;
}

// Turns a row's accumulator into its output. The sink joins as a last segment of one key, whose value is zero.
template <typename T>
class Normalizer {
 public:
  __device__ Normalizer(const Problem& problem, Mass total, float sink) : to_bf16_(has_bf16_rows<T>(problem.layer)) {
    const float share = sink == -INFINITY ? 1 : fold_mass(total, {sink * std::numbers::log2e_v<float>, 1}).earlier;
    factor_ = share * reciprocal(total.sum) * problem.out_scale;
  }

  // Adding 0 drops the sign of a zero, the one thing that masked keys can change.
  __device__ uint32_t operator()(float first, float second) const {
    first = fmaf(first, factor_, 0), second = fmaf(second, factor_, 0);
    return to_bf16_ ? pack<Bf16>(first, second) : pack<F16>(first, second);
  }

 private:
  bool to_bf16_;
  float factor_;
};

}  // namespace octavo::cuda::attention
