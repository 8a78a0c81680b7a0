// What the two prefill kernels share. A block has eight warps that each take 16 rows through all their keys.

#pragma once

#include "cuda/attention/addressing.cuh"
#include "cuda/attention/softmax.cuh"

namespace octavo::cuda::attention {

inline constexpr int kPrefillWarps = kPrefillRows / 16;
inline constexpr int kPrefillThreads = kPrefillWarps * kWarpSize;

using Scores = float[kTileKeys / 8][4];
using Weights = uint32_t[kTileBlocks][4];

// Which of a task's rows this thread has a share of.
__device__ inline int prefill_row(int half) {
  return threadIdx.x / kWarpSize * 16 + 8 * half + threadIdx.x % kWarpSize / 4;
}

// This thread's share of a task's queries, as it is in memory. Nothing waits for the loads until it is used.
template <typename T, int Width>
struct LoadedQueries {
  uint4 pairs[2][Width / 32];
  int positions[2];
  int last_position;

  __device__ LoadedQueries(const Problem& problem, const Task& task)
      : last_position(task.last_position(problem.layer)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      positions[half] = task.position(problem.layer, prefill_row(half));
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
template <typename T, int Width>
struct Queries {
  uint32_t operands[Width / 16][4];
  int positions[2];
  int tiles;

  __device__ explicit Queries(const LoadedQueries<T, Width>& loaded)
      : positions{loaded.positions[0], loaded.positions[1]}, tiles(loaded.last_position / kTileKeys + 1) {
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
template <typename T, int Width>
class PrefillRows {
 public:
  // The total of the finished segments does not fit in registers. `totals` has room for the whole block's.
  __device__ explicit PrefillRows(float4* totals) : totals_(totals + threadIdx.x) {}

  __device__ void weigh(Scores& scores, int tile, const int (&positions)[2], float scale) {
    if (tile == segment_end_) close_segment();
    mask(scores, tile * kTileKeys, positions);
    const float maxima[2] = {row_max(scores, 0), row_max(scores, 1)};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors_[half] = softmax_[half].weigh(scores, half, maxima[half], scale);
      softmax_[half].add(factors_[half], {quarter_sum(scores, half, 0), quarter_sum(scores, half, 1),
                                          quarter_sum(scores, half, 2), quarter_sum(scores, half, 3)});
    }
  }

  __device__ void rescale(int tile) {
    if (tile != segment_end_) return scale_rows(sums, factors_);
    fold_totals_into_sums();
#pragma unroll
    for (int j = 0; j < kChunks; ++j) totals_[j * kPrefillThreads] = {sums[j][0], sums[j][1], sums[j][2], sums[j][3]};
    clear(sums);
    segment_end_ = segment_end(tile);
  }

  __device__ void store(const Problem& problem, const Task& task) {
    close_segment();
    fold_totals_into_sums();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (prefill_row(half) >= task.row_count) break;
      const Normalizer<T> normalize(masses_[half]);
      const auto pair = [&](int j) { return normalize(sums[j][2 * half], sums[j][2 * half + 1]); };
      T* const out = static_cast<T*>(problem.out) + task.offset(problem.layer, prefill_row(half));
#pragma unroll
      for (int j = 0; j < kChunks; j += 4) {
        if (output_element(j) >= problem.layer.head_dim) break;
        *reinterpret_cast<uint4*>(out + output_element(j)) = {pair(j), pair(j + 1), pair(j + 2), pair(j + 3)};
      }
    }
  }

  static constexpr int kChunks = Width / 8;
  float sums[kChunks][4] = {};  // Of the current segment.

 private:
  __device__ void close_segment() {
    folds_[0] = fold_mass(masses_[0], softmax_[0].close());
    folds_[1] = fold_mass(masses_[1], softmax_[1].close());
  }

  __device__ void fold_totals_into_sums() {
    if (segment_end_ == segment_end(0)) return;
#pragma unroll
    for (int j = 0; j < kChunks; ++j) {
      const float4 total = totals_[j * kPrefillThreads];
      sums[j][0] = folds_[0](total.x, sums[j][0]);
      sums[j][1] = folds_[0](total.y, sums[j][1]);
      sums[j][2] = folds_[1](total.z, sums[j][2]);
      sums[j][3] = folds_[1](total.w, sums[j][3]);
    }
  }

  float4* totals_;
  int segment_end_ = segment_end(0);
  SegmentSoftmax softmax_[2];
  float factors_[2];
  Mass masses_[2];
  Fold folds_[2] = {};
};

// Finds block `index` of each of a task's tiles. The last block that exists stands in for those after it, whose keys
// are all masked.
template <int Width>
struct BlockFinder {
  const Layer& layer;
  const Task& task;
  unsigned index;
  int last_position = task.last_position(layer);

  __device__ const std::byte* operator()(int tile) const {
    const int block = tile * kTileBlocks + index;
    return find_block<Width>(layer, task.slot, task.kv_head, min(block, last_position / kBlockKeys));
  }
};

}  // namespace octavo::cuda::attention
