// What the two prefill kernels share. A block has eight warps that each take 16 rows through all their keys.

#pragma once

#include "cuda/attention/addressing.cuh"
#include "cuda/attention/fp8.cuh"
#include "cuda/attention/softmax.cuh"

namespace octavo::cuda::attention {

inline constexpr int kPrefillWarps = kPrefillRows / 16;
inline constexpr int kPrefillThreads = kPrefillWarps * kWarpSize;

template <int Width>
using Scores = float[tile_keys(Width) / 8][4];

// The prefill kernels take any type like this one, which says what keys are in each of a task's tiles.
template <int Width>
struct DenseReach : Reach<Width> {
  using Source = Problem;
  static constexpr bool kHasSegments = true;

  __device__ DenseReach(const Problem& problem, const Task& task) : Reach<Width>(problem.layer, task) {}

  __device__ const std::byte* find(const Problem& problem, const Task& task, int tile, int block) const {
    return Reach<Width>::find(problem.layer, task, tile, block);
  }

  // For a tile that is not plain.
  __device__ void mask(Scores<Width>& scores, const Problem& problem, int tile, const Sight (&sights)[2]) const {
    cap_and_mask(scores, problem, tile * tile_keys(Width), sights);
  }
};

// Which of a task's rows this thread has a share of.
__device__ inline int prefill_row(int half) {
  return threadIdx.x / kWarpSize * 16 + 8 * half + threadIdx.x % kWarpSize / 4;
}

// This thread's share of a task's queries, as it is in memory. Nothing waits for the loads until it is used.
template <typename T, int Width, typename Keys = DenseReach<Width>>
struct LoadedQueries {
  uint4 pairs[2][Width / 32];
  Sight sights[2];
  Keys reach;

  __device__ LoadedQueries(const typename Keys::Source& problem, const Task& task) : reach(problem, task) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sights[half] = task.sight(problem.layer, prefill_row(half));
      const T* const head = static_cast<const T*>(problem.queries) + task.offset(problem.layer, prefill_row(half));
#pragma unroll
      for (int i = 0; i < Width / 32; ++i) {
        const int first = output_element(4 * i);
        pairs[half][i] = first < problem.layer.head_dim ? *reinterpret_cast<const uint4*>(head + first) : uint4{};
      }
    }
  }
};

// The same as the left operands of the product with the keys: see `pair_offset`.
template <typename T, int Width, typename Keys = DenseReach<Width>>
struct Queries {
  uint32_t operands[Width / 16][4];
  Sight sights[2];
  Keys reach;

  __device__ Queries(const Layer& layer, LoadedQueries<T, Width, Keys> loaded)
      : sights{loaded.sights[0], loaded.sights[1]}, reach(loaded.reach) {
    if (kIsFp8<T> && has_bf16_rows<T>(layer)) {
#pragma unroll
      for (int i = 0; i < Width / 16; ++i) loaded.pairs[i % 2][i / 2] = bf16_to_f16(loaded.pairs[i % 2][i / 2]);
    }
#pragma unroll
    for (int i = 0; i < Width / 32; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 pairs = loaded.pairs[half][i];
        operands[2 * i][half] = pairs.x;
        operands[2 * i][half + 2] = pairs.y;
        operands[2 * i + 1][half] = pairs.z;
        operands[2 * i + 1][half + 2] = pairs.w;
      }
    }
  }
};

// The softmax of a warp's rows. For each tile: `weigh`, `rescale`, and then add the weighted values to `sums`. The
// previous tile's values may still be being added until `rescale`.
template <typename T, int Width, typename Keys>
class PrefillRows {
 public:
  // The total of the finished segments does not fit in registers. `totals` has room for the whole block's.
  __device__ PrefillRows(const typename Keys::Source& problem, const Keys& reach, float4* totals)
      : problem_(problem),
        totals_(totals + threadIdx.x),
        plain_tiles_(reach.plain_tiles(problem)),
        segment_end_(end_of_segment(reach.first_tile())) {}

  __device__ void weigh(Scores<Width>& scores, int tile, const Queries<T, Width, Keys>& queries) {
    if (ends_segment(tile)) close_segment();
    if (!plain_tiles_.contains(tile)) queries.reach.mask(scores, problem_, tile, queries.sights);
    const float maxima[2] = {row_max(scores, 0), row_max(scores, 1)};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors_[half] = softmax_[half].weigh(scores, half, maxima[half], problem_.scoring.scale);
      const auto quarter = [&](int index) { return quarter_sum<Width>(scores, half, index); };
      softmax_[half].add(factors_[half], {quarter(0), quarter(1), quarter(2), quarter(3)});
    }
  }

  __device__ void rescale(int tile) {
    if (!ends_segment(tile)) return scale_rows(sums, factors_);
    fold_totals_into_sums();
#pragma unroll
    for (int j = 0; j < kChunks; ++j) totals_[j * kPrefillThreads] = {sums[j][0], sums[j][1], sums[j][2], sums[j][3]};
    clear(sums);
    has_totals_ = true;
    segment_end_ = end_of_segment(tile);
  }

  __device__ void store(const Task& task) {
    const float sinks[2] = {task.sink(problem_, prefill_row(0)), task.sink(problem_, prefill_row(1))};
    close_segment();
    fold_totals_into_sums();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (prefill_row(half) >= task.row_count) break;
      const Normalizer<T> normalize(problem_, masses_[half], sinks[half]);
      const auto pair = [&](int j) { return normalize(sums[j][2 * half], sums[j][2 * half + 1]); };
      T* const out = static_cast<T*>(problem_.out) + task.offset(problem_.layer, prefill_row(half));
#pragma unroll
      for (int j = 0; j < kChunks; j += 4) {
        if (output_element(j) >= problem_.layer.head_dim) break;
        *reinterpret_cast<uint4*>(out + output_element(j)) = {pair(j), pair(j + 1), pair(j + 2), pair(j + 3)};
      }
    }
  }

  static constexpr int kChunks = Width / 8;
  float sums[kChunks][4] = {};  // Of the current segment.

 private:
  __device__ bool ends_segment(int tile) const { return Keys::kHasSegments && tile == segment_end_; }
  __device__ int end_of_segment(int tile) const { return segment_end(tile, Width, problem_.layer.window); }

  __device__ void close_segment() {
    folds_[0] = fold_mass(masses_[0], softmax_[0].close());
    folds_[1] = fold_mass(masses_[1], softmax_[1].close());
  }

  __device__ void fold_totals_into_sums() {
    if (!has_totals_) return;
#pragma unroll
    for (int j = 0; j < kChunks; ++j) {
      const float4 total = totals_[j * kPrefillThreads];
      sums[j][0] = folds_[0](total.x, sums[j][0]);
      sums[j][1] = folds_[0](total.y, sums[j][1]);
      sums[j][2] = folds_[1](total.z, sums[j][2]);
      sums[j][3] = folds_[1](total.w, sums[j][3]);
    }
  }

  const typename Keys::Source& problem_;
  float4* totals_;
  PlainTiles plain_tiles_;
  bool has_totals_ = false;
  int segment_end_;
  SegmentSoftmax softmax_[2];
  float factors_[2];
  Mass masses_[2];
  Fold folds_[2] = {};
};

// This block's share of the totals in global memory.
template <int Width>
__device__ inline float4* own_totals(float* totals) {
  return reinterpret_cast<float4*>(totals + blockIdx.x * total_floats(Width));
}

}  // namespace octavo::cuda::attention
