// From a warp's sums, as `wgmma` leaves them, to the product's output. A gate's tile has its two parts side by side.

#pragma once

#include "cuda/linear/product.h"
#include "cuda/rowwise/activation.cuh"
#include "cuda/rowwise/rounding.cuh"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda {

// The row of the weight for column `at` of a tile. It may lie past the weight's end.
template <int Sums>
__device__ int weight_row(const Product& product, int first_column, int at) {
  return first_column + at + (at >= Sums && product.gated() ? product.columns / 2 - Sums : 0);
}

template <typename T, int Sums>
__device__ void add_bias(const Product& product, int column, float (&sum)[Sums]) {
  const T* bias = static_cast<const T*>(product.bias);
#pragma unroll
  for (int i = 0; i < Sums; i += 4) {
#pragma unroll
    for (int next = 0; next < 2; ++next) {
      const int at = weight_row<Sums>(product, column, 2 * i) + 2 * (threadIdx.x % 4) + next;
      const float value = to_float(bias[min(at, product.columns - 1)]);
      sum[i + next] += value;
      sum[i + next + 2] += value;
    }
  }
}

// Four lanes hold a word of each of four pieces, and end with a piece each.
__device__ inline uint4 gather_piece(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const uint32_t received = __shfl_xor_sync(kAllLanes, upper ? words[low] : words[low + bit], bit);
      words[low] = upper ? received : words[low];
      words[low + bit] = upper ? words[low + bit] : received;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// Calls `store(j, piece j)` in one of a row's four lanes, each of which gives its `word(j)` of the piece's 16 bytes.
template <int Pieces, typename Word, typename Store>
__device__ void for_each_piece(const Word& word, const Store& store) {
#pragma unroll
  for (int first = 0; first < Pieces; first += 4) {
    uint32_t words[4] = {};
#pragma unroll
    for (int j = first; j < min(first + 4, Pieces); ++j) words[j - first] = word(j);
    const uint4 piece = gather_piece(words);
    if (const int mine = first + threadIdx.x % 4; mine < Pieces) store(mine, piece);
  }
}

// These three store a thread's part of a row, where `pair(j)` is its two outputs in octet j.

template <typename T, int Octets, typename Pair>
__device__ void store_elements(const Product& product, int row, int column, const Pair& pair) {
  const int room = row < product.rows ? product.out_columns() - column : 0;
  T* out = static_cast<T*>(product.out) + int64_t{row} * product.out_columns() + column;
  for_each_piece<Octets>([&](int j) { return pack<T>(pair(j).x, pair(j).y); },
                         [&](int j, uint4 octet) {
                           if (8 * j < room) *reinterpret_cast<uint4*>(out + 8 * j) = octet;
                         });
}

template <typename T, OctavoPacking Packing, int Octets, typename Pair>
__device__ void store_rounded(const Product& product, int row, int column, const Pair& pair) {
  const int room = row < product.rows ? product.out_columns() - column : 0;
  uint8_t* out = product.rounded_out.numbers + int64_t{row} * product.out_columns() + column;
  const float inverse = inverse_of(product.rounded_out.fixed_scale);
  const auto elements = [&](int j) { return unpack<T>(pack<T>(pair(j).x, pair(j).y)); };
  for_each_piece<Octets / 2>(
      [&](int j) { return round_quartet<Packing>(elements(2 * j), elements(2 * j + 1), inverse); },
      [&](int j, uint4 words) {
        if (16 * j >= room) return;
        *reinterpret_cast<uint4*>(out + 16 * j) = {
            __byte_perm(words.x, words.y, 0x5410), __byte_perm(words.z, words.w, 0x5410),
            __byte_perm(words.x, words.y, 0x7632), __byte_perm(words.z, words.w, 0x7632)};
      });
}

// For any width.
template <typename Out, int Octets, typename Pair>
__device__ void store_singly(const Product& product, int row, int column, const Pair& pair) {
  if (row >= product.rows) return;
  const int first = column + 2 * (threadIdx.x % 4);
  const int room = product.columns - first;
  Out* out = static_cast<Out*>(product.out) + int64_t{row} * product.columns + first;
  if (std::is_same_v<Out, float> && product.columns % 2 == 0) {
#pragma unroll
    for (int j = 0; j < Octets; ++j) {
      if (8 * j < room) *reinterpret_cast<float2*>(out + 8 * j) = pair(j);
    }
  } else {
#pragma unroll
    for (int j = 0; j < Octets; ++j) {
      if (8 * j < room) out[8 * j] = static_cast<Out>(pair(j).x);
      if (8 * j + 1 < room) out[8 * j + 1] = static_cast<Out>(pair(j).y);
    }
  }
}

// Leaves a row's outputs in the place of its first part.
template <typename T, OctavoActivationKind Kind, int Sums>
__device__ void gate_row(float (&sum)[Sums], int half) {
#pragma unroll
  for (int i = 0; i < Sums / 4; ++i) {
    const int at = i / 2 * 4 + 2 * half + i % 2;
    const float2 parts = unpack<T>(pack<T>(sum[at], sum[at + Sums / 2]));
    sum[at] = activate<Kind>(parts.x) * parts.y;
  }
}

// `top` is the first of this warp's 16 rows. Only products of `Rounded` operands have rounded or ragged outputs.
template <typename T, bool Rounded, int Sums>
__device__ void store_tile(const Product& product, int top, int column, float (&sum)[Sums]) {
  if (product.bias != nullptr) add_bias<T>(product, column, sum);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (top + 8 * half >= product.rows) break;
    const int row = top + 8 * half + threadIdx.x % kWarpSize / 4;
    const auto pair = [&](int j) { return float2{sum[4 * j + 2 * half], sum[4 * j + 2 * half + 1]}; };
    if (product.gated()) {
      product.epilogue == Epilogue::kSiluGate ? gate_row<T, OCTAVO_SILU>(sum, half)
                                              : gate_row<T, OCTAVO_GELU_TANH>(sum, half);
      if (Rounded && product.rounded_out.packing == OCTAVO_FP8) {
        store_rounded<T, OCTAVO_FP8, Sums / 8>(product, row, column, pair);
      } else if (Rounded && product.rounded_out.packing == OCTAVO_INT8) {
        store_rounded<T, OCTAVO_INT8, Sums / 8>(product, row, column, pair);
      } else {
        store_elements<T, Sums / 8>(product, row, column, pair);
      }
    } else if (product.epilogue == Epilogue::kF32) {
      store_singly<float, Sums / 4>(product, row, column, pair);
    } else if (Rounded && Sums <= kRaggedTileColumns / 2 && product.columns % 8 != 0) {
      store_singly<T, Sums / 4>(product, row, column, pair);
    } else {
      store_elements<T, Sums / 4>(product, row, column, pair);
    }
  }
}

}  // namespace octavo::cuda
