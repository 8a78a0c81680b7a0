// How the prefill kernels find a sparse span's work and keys.

#pragma once

#include "cuda/attention/softmax.cuh"
#include "cuda/attention/sparse/index.h"

namespace octavo::cuda::attention {

__device__ inline std::byte* find_block(const SparseProblem& problem, int head, unsigned block) {
  return find_block(problem.layer, problem.slot, problem.by_true_group.quotient(head), block);
}

// A block has one task. A head's tiles run at the same time, and so share its keys in the L2 cache. `first_tile` is the
// tile of queries.
__device__ inline Task find_task(const SparseProblem& problem, unsigned round) {
  const int tile = problem.tiles() - 1 - problem.by_tiles.remainder(blockIdx.x);
  const int rows = round == 0 ? problem.tile_end(tile) - problem.tile_begin(tile) : 0;
  return {{.slot = problem.slot,
           .first_row = problem.first_row + tile * OCTAVO_SPARSE_TILE,
           .row_count = rows,
           .first_tile = tile},
          problem.index.costliest_first[problem.by_tiles.quotient(blockIdx.x)]};
}

// A task's tiles of keys are put together from blocks: its own, then those at its distances, then the copied columns.
// It must wait for earlier kernels.
template <int Width>
class SparseReach {
 public:
  using Source = SparseProblem;
  // No other kernel has to give the same bits.
  static constexpr bool kHasSegments = false;

  __device__ SparseReach(const SparseProblem& problem, const Task& task)
      : head_(task.kv_head), query_tile_(task.first_tile), counts_(problem.index.tile_counts[head_][query_tile_]) {}

  __device__ int first_tile() const { return 0; }
  __device__ int end_tile() const { return first_copied() + ceil_div<unsigned>(counts_.columns, tile_keys(Width)); }

  __device__ PlainTiles plain_tiles(const SparseProblem& problem) const {
    return {kOwnTiles, problem.scoring.squeeze > 0 ? 0 : kOwnTiles + counts_.distances / tile_blocks(Width)};
  }

  // Past the end of each of the three kinds, a block that is hidden stands in.
  __device__ const std::byte* find(const SparseProblem& problem, const Task&, int tile, int block) const {
    const SparseIndex& index = problem.index;
    if (tile >= first_copied()) {
      return index.copies[head_] + ((tile - first_copied()) * tile_blocks(Width) + block) * problem.layer.block_stride;
    }
    const int own = problem.tile_begin(query_tile_) / kBlockKeys, place = tile * tile_blocks(Width) + block;
    if (tile < kOwnTiles) return find_block(problem, head_, min(own + place, (problem.end - 1) / kBlockKeys));
    const int32_t* distances = index.distances[head_] + problem.distances_at(index.patterns[head_], query_tile_);
    return find_block(problem, head_, own - distances[min(place - kTileBlocks, counts_.distances - 1)]);
  }

  template <int N>
  __device__ void mask(float (&scores)[N][4], const SparseProblem& problem, int tile, const Sight (&sights)[2]) const {
    if (tile < kOwnTiles) {
      return cap_and_mask(scores, problem, problem.tile_begin(query_tile_) + tile * tile_keys(Width), sights);
    }
    if (problem.scoring.squeeze > 0) apply_softcap(scores, problem.scoring.squeeze);
    uint32_t words[N / 4];
#pragma unroll
    for (int i = 0; i < N / 4; ++i) words[i] = hidden_keys(problem, tile, i) >> threadIdx.x % 4 * 2;
    hide(scores, [&](int, int key) { return (words[key / 32] >> key % 32 & 1) != 0; });
  }

 private:
  static constexpr int kOwnTiles = OCTAVO_SPARSE_TILE / tile_keys(Width);
  static constexpr int kTileWords = tile_keys(Width) / 32;

  __device__ int first_copied() const { return kOwnTiles + ceil_div<unsigned>(counts_.distances, tile_blocks(Width)); }

  __device__ uint32_t hidden_keys(const SparseProblem& problem, int tile, int word) const {
    if (tile >= first_copied()) {
      return problem.index.hidden[head_][problem.hidden_at(query_tile_) + (tile - first_copied()) * kTileWords + word];
    }
    const int blocks_left = counts_.distances - (tile - kOwnTiles) * tile_blocks(Width) - 2 * word;
    return blocks_left >= 2 ? 0 : blocks_left == 1 ? 0xFFFF0000 : 0xFFFFFFFF;
  }

  int head_;
  int query_tile_;
  Counts counts_;
};

}  // namespace octavo::cuda::attention
