// The inside of a slice, for each packing. `store` puts there what one lane needs of one row, and `load` gives a lane
// its operands in the dtype, in units of `kUnit`. Every kernel reads weights through `load`, so all see the same
// numbers.

#pragma once

#include "cuda/experts/stack.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda {

inline constexpr int kSliceSteps = kSliceDepth / 16;

// A lane's part of a strip, as the left operand of each step of 16 along K. Word 2 i + h of step s holds the columns
// 16 s + 8 i + 2 (lane % 4) and the next, of line lane / 4 in half h.
struct Operands {
  uint32_t steps[kSliceSteps][4];
};

// The operands as they are, by strip, step and lane.
struct Plain {
  static constexpr int kSliceBytes = slice_bytes(OCTAVO_PLAIN);
  template <typename T>
  static constexpr float kUnit = 1.0F;

  static constexpr size_t row_bytes(int depth) { return sizeof(uint16_t) * depth; }

  __device__ static void store(uint8_t* slice, StripPlace at, int quarter, const uint8_t* row, int first_k, int depth) {
#pragma unroll
    for (int octet = 0; octet < kSliceDepth / 8; ++octet) {
      const int k = first_k + 8 * octet + 2 * quarter;
      const int word = 4 * place(at.strip, octet / 2, 4 * at.line + quarter) + octet % 2 * 2 + at.half;
      reinterpret_cast<uint32_t*>(slice)[word] = k < depth ? reinterpret_cast<const uint32_t*>(row)[k / 2] : 0;
    }
  }

  template <typename T>
  __device__ static Operands load(const uint8_t* slice, int strip, int lane) {
    Operands operands;
#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
      const uint4 words = reinterpret_cast<const uint4*>(slice)[place(strip, step, lane)];
      memcpy(operands.steps[step], &words, sizeof words);
    }
    return operands;
  }

 private:
  __device__ static int place(int strip, int step, int lane) { return (strip * kSliceSteps + step) * kWarpSize + lane; }
};

// Four words for each strip and lane, and then four scales for each strip and line. Word and scale 2 b + h are for
// block b of 32 columns in half h. A word holds four pairs, with their bits placed so that few shifts make BF16 of
// them.
//
// With its magnitude at bits 6 to 8, an E2M1 number reads as a BF16 2^126 times too small, subnormals included. One
// exact product makes up for most of that and applies the scale; the rest is the unit. So a scale above 2^49 counts as
// infinite, and weights below 2^-78 lose bits.
class Mxfp4 {
  static constexpr int kUnitExponent = 48;

 public:
  static constexpr int kSliceBytes = slice_bytes(OCTAVO_MXFP4);
  template <typename T>
  static constexpr float kUnit = kIsBf16<T> ? uint64_t{1} << kUnitExponent : 1;

  static constexpr size_t row_bytes(int depth) { return depth / 2 + depth / kScaleColumns; }

  __device__ static void store(uint8_t* slice, StripPlace at, int quarter, const uint8_t* row, int first_k, int depth) {
    const int line = 8 * at.strip + at.line;
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      const int k = first_k + block * kScaleColumns, index = 2 * block + at.half;
      uint32_t word = 0;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const uint32_t byte = k < depth ? row[k / 2 + 4 * pair + quarter] : 0;
        const uint32_t numbers = (byte & 15) | byte >> 4 << 16;
        word |= (numbers >> 3 & kBoth) << sign_bit(pair) | (numbers & 7 * kBoth) << magnitude_bit(pair);
      }
      reinterpret_cast<uint32_t*>(slice)[4 * (4 * line + quarter) + index] = word;
      const int exponent = k < depth ? row[depth / 2 + k / kScaleColumns] : 0;
      if (quarter == 0) slice[kScalesAt + 4 * line + index] = min(exponent + 126 - kUnitExponent, 255);
    }
  }

  template <typename T>
  __device__ static Operands load(const uint8_t* slice, int strip, int lane) {
    const uint4 packed = reinterpret_cast<const uint4*>(slice)[strip * kWarpSize + lane];
    const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
    const uint32_t exponents = reinterpret_cast<const uint32_t*>(slice + kScalesAt)[8 * strip + lane / 4];
    Operands operands;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const Pair scales = as_pair((index % 2 == 0 ? exponents << 7 : exponents >> 1) & 0xFF * kBoth << 7);
      const Pair scale = index < 2 ? __low2bfloat162(scales) : __high2bfloat162(scales);
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const Pair numbers = __hmul2_rn(as_pair(extract(words[index], pair)), scale);
        operands.steps[index / 2 * 2 + pair / 2][pair % 2 * 2 + index % 2] = as_operand<T>(numbers);
      }
    }
    return operands;
  }

 private:
  using Pair = __nv_bfloat162;

  static constexpr int kScalesAt = kPanelRows * kSliceDepth / 2;
  static constexpr uint32_t kBoth = 0x00010001;

  static constexpr int sign_bit(int pair) { return pair == 0 ? 15 : 11 + pair; }
  static constexpr int magnitude_bit(int pair) { return (18 - 3 * pair) % 12; }

  __device__ static Pair as_pair(uint32_t word) { return reinterpret_cast<const Pair&>(word); }

  // Moves a pair's signs to bit 15 and its magnitudes to bit 6, and clears the rest.
  __device__ static uint32_t extract(uint32_t word, int pair) {
    constexpr uint32_t kSigns = kBoth << 15, kMagnitudes = 7 * kBoth << 6;
    switch (pair) {
      case 0: return word & (kSigns | kMagnitudes);
      case 1: return word << 3 & (kSigns | kMagnitudes);
      case 2: return (word & (kSigns >> 2 | kMagnitudes >> 6)) * (1 << 2 | 1 << 6) & (kSigns | kMagnitudes);
      default: return (word << 1 & kSigns) | (word >> 3 & kMagnitudes);
    }
  }

  // F16 has no range to spare for a unit.
  template <typename T>
  __device__ static uint32_t as_operand(Pair numbers) {
    if constexpr (kIsBf16<T>) {
      return reinterpret_cast<const uint32_t&>(numbers);
    } else {
      const float2 wide = __bfloat1622float2(__hmul2_rn(numbers, as_pair((127 + kUnitExponent) * kBoth << 7)));
      return pack<T>(wide.x, wide.y);
    }
  }
};

// Calls `work(Plain())` or `work(Mxfp4())`.
template <typename Work>
void with_format(OctavoPacking packing, Work&& work) {
  packing == OCTAVO_MXFP4 ? work(Mxfp4()) : work(Plain());
}

}  // namespace octavo::cuda
