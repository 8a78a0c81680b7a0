// Attention's two products with mma.sync, for the 16 rows of a warp. They add 16 terms at a time in ascending order, as
// the warpgroup products do, and so give the same bits.

#pragma once

#include "cuda/attention/softmax.cuh"

namespace octavo::cuda::attention {

// scores = queries * transpose(the 8 N keys at `keys` in shared memory).
template <typename T, int Width, int N>
__device__ inline void score_keys(float (&scores)[N][4], const uint32_t (&queries)[Width / 16][4], uint32_t keys) {
  const unsigned lane = threadIdx.x % kWarpSize;
  clear(scores);
#pragma unroll
  for (int step = 0; step < Width / 16; ++step) {
    const uint32_t row = keys + chunk_offset(Width, lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
    for (int block = 0; block < N / 2; ++block) {
      uint32_t operands[4];
      load_matrices(operands, row + block * block_bytes(Width));
      mma<T>(scores[2 * block], queries[step], operands[0], operands[1]);
      mma<T>(scores[2 * block + 1], queries[step], operands[2], operands[3]);
    }
  }
}

// sums += weights * (N chunks of the tile at `values`). Blocks after `last_block` have no weight and may hold anything,
// so that block stands in for them.
template <typename T, int Width, int N>
__device__ inline void add_values(float (&sums)[N][4], const uint32_t (&weights)[kTileBlocks][4], uint32_t values,
                                  int first_chunk = 0, int last_block = kTileBlocks - 1) {
  const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int block = 0; block < kTileBlocks; ++block) {
    const uint32_t start = values + min(block, last_block) * block_bytes(Width);
#pragma unroll
    for (int j = 0; j < N; j += 2) {
      uint32_t operands[4];
      load_matrices_transposed(operands, start + chunk_offset(Width, lane % 16, first_chunk + j + lane / 16));
      mma<T>(sums[j], weights[block], operands[0], operands[1]);
      mma<T>(sums[j + 1], weights[block], operands[2], operands[3]);
    }
  }
}

}  // namespace octavo::cuda::attention
