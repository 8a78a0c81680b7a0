// A warp's mma.sync products with strips. The weight is the tensor cores' left operand and the input's rows are the
// right one, which comes in octets: so a few rows waste little.

#pragma once

#include "cuda/panels/strip.cuh"

namespace octavo::cuda {

// A slice of the input has rows of this size, in the swizzle that wgmma calls 128-byte.
inline constexpr int kInputRowBytes = 2 * kSliceDepth;

__device__ inline uint32_t input_place(unsigned row, int octet) {
  return row * kInputRowBytes + (octet ^ row % 8) * 16;
}

// By the first `Octets` octets of the input's rows. sums[i][4 j + 2 h + n] is for strip i, line lane / 4 of half h, and
// the input's row 8 j + 2 (lane % 4) + n.
template <typename T, int Octets, int Strips, int Sums>
__device__ void multiply_slice(const Operands (&weights)[Strips], uint32_t input, int input_rows,
                               float (&sums)[Strips][Sums]) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int step = 0; step < kSliceSteps; step += 2) {
#pragma unroll
    for (int j = 0; j < Octets; ++j) {
      uint32_t in[4];
      load_matrices(in, input + input_place(min(8 * j + lane % 8, input_rows - 1), 2 * step + lane / 8));
#pragma unroll
      for (int i = 0; i < Strips; ++i) {
        auto& sum = reinterpret_cast<float (&)[4]>(sums[i][4 * j]);
        mma<T>(sum, weights[i].steps[step], in[0], in[1]);
        mma<T>(sum, weights[i].steps[step + 1], in[2], in[3]);
      }
    }
  }
}

// The same for each slice of a chunk. The strips lie a chunk's bytes apart.
template <typename T, typename Format, int Octets, int Strips, int Sums>
__device__ void multiply_chunk(const ChunkLayout& chunk, const uint8_t* strip, uint32_t input, int input_rows,
                               float (&sums)[Strips][Sums]) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int slice = 0; slice < Format::kSlices; ++slice) {
    Operands weights[Strips];
#pragma unroll
    for (int i = 0; i < Strips; ++i) {
      weights[i] = Format::template load<T>(chunk, strip + i * kPanelStrips * Format::strip_bytes(chunk), slice, lane);
    }
    multiply_slice<T, Octets>(weights, input + slice * input_rows * kInputRowBytes, input_rows, sums);
  }
}

// Rounds one line's values for two of the input's rows, and gives row lane / 4's for the lines 2 (lane % 4) and next.
template <typename T>
__device__ uint32_t transpose_octet(float first, float second) {
  uint32_t word;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(word) : "r"(pack<T>(first, second)));
  return word;
}

}  // namespace octavo::cuda
