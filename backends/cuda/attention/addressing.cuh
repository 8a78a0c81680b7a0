// How a kernel finds its work, its rows and its keys.

#pragma once

#include <cmath>
#include <type_traits>

#include "cuda/attention/fp8.cuh"
#include "cuda/attention/kernels.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::attention {

// Calls `work(width)` with the layer's padded width as a type.
template <typename Callback>
void with_width(const Layer& layer, const Callback& work) {
  switch (padded_width(layer.head_dim)) {
    case 64: return work(std::integral_constant<int, 64>());
    case 128: return work(std::integral_constant<int, 128>());
    default: return work(std::integral_constant<int, kMostWidth>());
  }
}

// Calls `work(element, width)` with that, and the type of the cache's elements.
template <typename Callback>
void with_format(const Layer& layer, const Callback& work) {
  with_width(layer, [&](auto width) {
    if (layer.fp8) return work(Fp8(), width);
    with_element(layer.dtype, [&](auto element) { work(element, width); });
  });
}

// Whether the queries and the output are BF16. The kernels for an FP8 cache serve both dtypes.
template <typename T>
__device__ inline bool has_bf16_rows(const Layer& layer) {
  return kIsFp8<T> ? layer.dtype == OCTAVO_BF16 : kIsBf16<T>;
}

// The block of keys with this index in a slot's sequence. Its values follow it.
__device__ inline std::byte* find_block(const Layer& layer, int slot, int kv_head, unsigned block) {
  const Divisor& blocks = layer.by_page_blocks;
  const unsigned page = layer.page_tables[static_cast<size_t>(slot) * layer.pages_per_slot + blocks.quotient(block)];
  const unsigned index = kv_head * blocks.value() + blocks.remainder(block);
  return layer.pages + page * layer.page_stride + index * layer.block_stride;
}

// A block's turn at one item of work and one KV head.
struct Task : Work {
  int kv_head;

  __device__ bool exists() const { return row_count > 0; }

  // Rows past the end repeat the last one, so that only stores need a guard.
  __device__ int packed_row(int row) const { return first_row + min(row, row_count - 1); }

  __device__ int token(const Layer& layer, int row) const { return layer.by_group.quotient(packed_row(row)); }

  __device__ int head(const Layer& layer, int row) const {
    return kv_head * layer.by_group.value() + layer.by_group.remainder(packed_row(row));
  }

  __device__ Sight sight(const Layer& layer, int row) const { return layer.rows[token(layer, row)]; }

  // Of a row's head in the queries or the output, in elements.
  __device__ size_t offset(const Layer& layer, int row) const {
    return static_cast<size_t>(token(layer, row) * layer.heads + head(layer, row)) * layer.head_dim;
  }

  // A row without a sink has one of no weight.
  __device__ float sink(const Problem& problem, int row) const {
    return problem.sinks == nullptr ? -INFINITY : problem.sinks[head(problem.layer, row)];
  }
};

// The blocks from `first` to `last`, both included.
struct Blocks {
  int first, last;

  // A block outside the range has no weight and may hold anything, so the nearest one inside stands in for it.
  __device__ int nearest(int block) const { return min(max(block, first), last); }
};

// The tiles whose scores need neither a cap nor a mask in any of a task's rows. They skip both with one branch.
struct PlainTiles {
  int first, end;

  __device__ bool contains(int tile) const { return tile >= first && tile < end; }
};

// The keys that any of a task's rows sees.
template <int Width>
struct Reach {
  int first_key = 0, last_key = 0;
  int last_shared_key = 0;  // No row ends before it.

  Reach() = default;
  __device__ Reach(const Layer& layer, const Task& task)
      : first_key(first_visible(task.sight(layer, 0).position, layer.window)),
        last_key(task.sight(layer, task.row_count - 1).last_seen),
        last_shared_key(task.sight(layer, 0).last_seen) {}

  __device__ int first_tile() const { return static_cast<unsigned>(first_key) / tile_keys(Width); }
  __device__ int end_tile() const { return static_cast<unsigned>(last_key) / tile_keys(Width) + 1; }

  __device__ PlainTiles plain_tiles(const Problem& problem) const {
    return {ceil_div(first_visible(last_key, problem.layer.window), tile_keys(Width)),
            problem.scoring.squeeze > 0 ? 0 : (last_shared_key + 1) / tile_keys(Width)};
  }

  __device__ Blocks blocks() const {
    return {static_cast<int>(static_cast<unsigned>(first_key) / kBlockKeys),
            static_cast<int>(static_cast<unsigned>(last_key) / kBlockKeys)};
  }

  // Those of one tile, numbered within it.
  __device__ Blocks blocks_of(int tile) const {
    const int start = tile * tile_blocks(Width);
    return {max(blocks().first - start, 0), min(blocks().last - start, tile_blocks(Width) - 1)};
  }

  // Finds a tile's block of keys, or its stand-in.
  __device__ std::byte* find(const Layer& layer, const Task& task, int tile, int block) const {
    return find_block(layer, task.slot, task.kv_head, blocks().nearest(tile * tile_blocks(Width) + block));
  }
};

// Tasks are dealt forwards and backwards in turn, which evens out a list that is sorted by length.
__device__ inline unsigned task_index(unsigned round) {
  return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
}

__device__ inline Task find_task(const Problem& problem, unsigned round) {
  const unsigned index = task_index(round);
  const Divisor& kv_heads = problem.layer.by_kv_heads;
  return {problem.work[kv_heads.quotient(index)], static_cast<int>(kv_heads.remainder(index))};
}

// The element of a head that this thread holds first in chunk `chunk` of an accumulator.
__device__ inline int output_element(int chunk) { return chunk / 4 * 32 + threadIdx.x % 4 * 8 + chunk % 4 * 2; }

}  // namespace octavo::cuda::attention
