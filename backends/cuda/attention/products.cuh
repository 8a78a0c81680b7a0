// Attention's two products with mma.sync, for the 16 rows of a warp. They add 16 terms at a time in ascending order, as
// the warpgroup products do, and so give the same bits.

#pragma once

#include "cuda/attention/addressing.cuh"
#include "cuda/attention/fp8.cuh"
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

// The same two products with FP8 keys and values, which widen in registers. A chunk of a key serves one step.
template <int Width, int N, typename Queries>
__device__ inline void score_narrow_keys(float (&scores)[N][4], const Queries& queries, uint32_t keys) {
  const unsigned lane = threadIdx.x % kWarpSize;
  clear(scores);
#pragma unroll
  for (int step = 0; step < Width / 16; step += 2) {
    const uint32_t row = keys + narrow_chunk_offset(Width, lane / 16 * 8 + lane % 8, step + lane / 8 % 2);
    uint32_t words[N / 2][4];
#pragma unroll
    for (int block = 0; block < N / 2; ++block) load_matrices(words[block], row + block * block_bytes(Width, true));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& query = queries(step + i);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const uint32_t word = words[j / 2][j % 2 * 2 + i];
        mma<F16>(scores[j], query, widen(word, 0), widen(word, 1));
      }
    }
  }
}

// Transposing moves pairs of bytes, so one product takes the first elements of two chunks' pairs, and another the
// second.
template <int Width, int N>
__device__ inline void add_narrow_values(float (&sums)[N][4], const Weights<Width>& weights, uint32_t values,
                                         int first_chunk, Blocks present) {
  const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int block = 0; block < tile_blocks(Width); block += 2) {
    const uint32_t start = values + present.nearest(block + lane / 16) * block_bytes(Width, true);
#pragma unroll
    for (int j = 0; j < N; j += 2) {
      uint32_t words[4];
      load_matrices_transposed(words, start + narrow_chunk_offset(Width, lane % 16, (first_chunk + j) / 2));
#pragma unroll
      for (uint32_t& word : words) word = __byte_perm(word, 0, 0x3120);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float sum[4] = {sums[j][i], sums[j + 1][i], sums[j][2 + i], sums[j + 1][2 + i]};
        mma<F16>(sum, weights[block], widen(words[0], i), widen(words[1], i));
        mma<F16>(sum, weights[block + 1], widen(words[2], i), widen(words[3], i));
        sums[j][i] = sum[0], sums[j + 1][i] = sum[1], sums[j][2 + i] = sum[2], sums[j + 1][2 + i] = sum[3];
      }
    }
  }
}

}  // namespace octavo::cuda::attention
