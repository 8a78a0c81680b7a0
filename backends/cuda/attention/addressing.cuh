// How a kernel finds its work, its rows and its keys.

#pragma once

#include <type_traits>

#include "cuda/attention/kernels.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::attention {

// Calls `work(element, width)` with the layer's element type and padded width as types.
template <typename Callback>
void with_format(const Layer& layer, const Callback& work) {
  with_element(layer.dtype, [&](auto element) {
    if (padded_width(layer.head_dim) == 64) {
      work(element, std::integral_constant<int, 64>());
    } else {
      work(element, std::integral_constant<int, 128>());
    }
  });
}

// The block of keys with this index in a slot's sequence. Its values follow it.
template <int Width>
__device__ inline std::byte* find_block(const Layer& layer, int slot, int kv_head, unsigned block) {
  const Divisor& blocks = layer.by_page_blocks;
  const unsigned page = layer.page_tables[static_cast<size_t>(slot) * layer.pages_per_slot + blocks.quotient(block)];
  const unsigned index = kv_head * blocks.value() + blocks.remainder(block);
  return layer.pages + page * layer.page_stride + index * (2 * block_bytes(Width));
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

  __device__ int position(const Layer& layer, int row) const { return layer.rows[token(layer, row)].position; }

  __device__ int last_position(const Layer& layer) const { return position(layer, row_count - 1); }

  // Of a row's head in the queries or the output, in elements.
  __device__ size_t offset(const Layer& layer, int row) const {
    return static_cast<size_t>(token(layer, row) * layer.heads + head(layer, row)) * layer.head_dim;
  }
};

// Tasks are dealt forwards and backwards in turn, which evens out a list that is sorted by length.
__device__ inline Task find_task(const Problem& problem, unsigned round) {
  const unsigned index = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  const Divisor& kv_heads = problem.layer.by_kv_heads;
  return {problem.work[kv_heads.quotient(index)], static_cast<int>(kv_heads.remainder(index))};
}

// The element of a head that this thread holds first in chunk `chunk` of an accumulator.
__device__ inline int output_element(int chunk) { return chunk / 4 * 32 + threadIdx.x % 4 * 8 + chunk % 4 * 2; }

}  // namespace octavo::cuda::attention
