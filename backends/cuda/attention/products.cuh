// Attention's two products with mma.sync, for the 16 rows of a warp. They add 16 terms at a time in ascending order, as
// the warpgroup products do, and so give the same bits.

#pragma once

#include "cuda/attention/addressing.cuh"
#include "cuda/attention/softmax.cuh"

namespace octavo::cuda::attention {

// scores = queries * transpose(the 8 N keys at `keys` in shared memory). `queries(step)` gives each 16 elements'
// operand.
template <typename T, int Width, int N, typename Queries>
__device__ inline void score_keys(float (&scores)[N][4], const Queries& queries, uint32_t keys) {
  const unsigned lane = threadIdx.x % kWarpSize;
  clear(scores);
#pragma unroll
  for (int step = 0; step < Width / 16; ++step) {
    const auto& query = queries(step);
    const uint32_t row = keys + chunk_offset(Width, lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
    for (int block = 0; block < N / 2; ++block) {
      uint32_t operands[4];
      load_matrices(operands, row + block * block_bytes(Width));
      mma<T>(scores[2 * block], query, operands[0], operands[1]);
      mma<T>(scores[2 * block + 1], query, operands[2], operands[3]);
    }
  }
}

// sums += weights * (N chunks of the tile at `values`), of which only the blocks `present` need have been copied.
template <typename T, int Width, int N>
__device__ inline void add_values(float (&sums)[N][4], const Weights<Width>& weights, uint32_t values,
                                  int first_chunk = 0, Blocks present = {0, tile_blocks(Width) - 1}) {
  const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int block = 0; block < tile_blocks(Width); ++block) {
    const uint32_t start = values + present.nearest(block) * block_bytes(Width);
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
