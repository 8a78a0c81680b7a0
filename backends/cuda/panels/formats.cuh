// The inside of a strip, for each packing. `store` puts there what one lane needs of one row, and `load` gives a lane
// its operands in the dtype, in units of `kUnit`. Every kernel reads weights this way, so all see the same numbers.

#pragma once

#include "cuda/panels/scaled.cuh"

namespace octavo::cuda {

// What the packings have in common whose chunks are one slice, and always of one size.
template <OctavoPacking Packing>
struct OneSlice {
  static constexpr int kSlices = 1;
  static constexpr int kMostStripBytes = ChunkLayout::of({Packing}).strip_bytes;

  __device__ static int strip_bytes(const ChunkLayout&) { return kMostStripBytes; }
};

// The operands as they are, by step and lane.
struct Plain : OneSlice<OCTAVO_PLAIN> {
  template <typename T>
  static constexpr float kUnit = 1.0F;

  template <typename T>
  __device__ static void store(const ChunkLayout&, uint8_t* strip, const RowPart& part) {
#pragma unroll
    for (int octet = 0; octet < kSliceDepth / 8; ++octet) {
      const int k = part.first_k + 8 * octet + 2 * part.quarter;
      const int word = 4 * (octet / 2 * kWarpSize + part.lane()) + octet % 2 * 2 + part.half;
      reinterpret_cast<uint32_t*>(strip)[word] =
          k < part.depth ? reinterpret_cast<const uint32_t*>(part.row)[k / 2] : 0;
    }
  }

  template <typename T>
  __device__ static Operands load(const ChunkLayout&, const uint8_t* strip, int, int lane) {
    Operands operands;
#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
      const uint4 words = reinterpret_cast<const uint4*>(strip)[step * kWarpSize + lane];
      memcpy(operands.steps[step], &words, sizeof words);
    }
    return operands;
  }
};

// Four words for each lane, and then four scales for each line. Word and scale 2 b + h are for block b in half h. A
// word holds four pairs, with their bits placed so that few shifts make BF16 of them.
//
// With its magnitude at bits 6 to 8, an E2M1 number reads as a BF16 2^126 times too small, so a scale above 2^49 counts
// as infinite. The product with the scale is exact.
class Mxfp4 : public OneSlice<OCTAVO_MXFP4> {
 public:
  template <typename T>
  static constexpr float kUnit = kPackedUnit<T>;

  template <typename T>
  __device__ static void store(const ChunkLayout&, uint8_t* strip, const RowPart& part) {
#pragma unroll
    for (int block = 0; block < kSliceBlocks; ++block) {
      const int k = part.first_k + block * kBlockColumns, index = 2 * block + part.half;
      uint32_t word = 0;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const uint32_t byte = k < part.depth ? part.row[k / 2 + 4 * pair + part.quarter] : 0;
        const uint32_t numbers = (byte & 15) | byte >> 4 << 16;
        word |= (numbers >> 3 & kBothHalves) << sign_bit(pair) | (numbers & 7 * kBothHalves) << magnitude_bit(pair);
      }
      reinterpret_cast<uint32_t*>(strip)[4 * part.lane() + index] = word;
      const int exponent = k < part.depth ? part.row[part.layout.scales_at + k / kBlockColumns] : 0;
      if (part.quarter == 0) strip[kScalesAt + 4 * part.line + index] = min(exponent + 126 - kUnitExponent, 255);
    }
  }

  template <typename T>
  __device__ static Operands load(const ChunkLayout&, const uint8_t* strip, int, int lane) {
    const uint4 packed = reinterpret_cast<const uint4*>(strip)[lane];
    const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
    const uint32_t exponents = reinterpret_cast<const uint32_t*>(strip + kScalesAt)[lane / 4];
    Operands operands;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const Pair scales = as_pair((index % 2 == 0 ? exponents << 7 : exponents >> 1) & 0xFF * kBothHalves << 7);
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

  static constexpr int kScalesAt = kStripRows * kSliceDepth / 2;

  static constexpr int sign_bit(int pair) { return pair == 0 ? 15 : 11 + pair; }
  static constexpr int magnitude_bit(int pair) { return (18 - 3 * pair) % 12; }

  __device__ static Pair as_pair(uint32_t word) { return reinterpret_cast<const Pair&>(word); }

  // Moves a pair's signs to bit 15 and its magnitudes to bit 6, and clears the rest.
  __device__ static uint32_t extract(uint32_t word, int pair) {
    constexpr uint32_t kSigns = kBothHalves << 15, kMagnitudes = 7 * kBothHalves << 6;
    switch (pair) {
      case 0: return word & (kSigns | kMagnitudes);
      case 1: return word << 3 & (kSigns | kMagnitudes);
      case 2: return (word & (kSigns >> 2 | kMagnitudes >> 6)) * (1 << 2 | 1 << 6) & (kSigns | kMagnitudes);
      default: return (word << 1 & kSigns) | (word >> 3 & kMagnitudes);
    }
  }

  template <typename T>
  __device__ static uint32_t as_operand(Pair numbers) {
    if constexpr (kIsBf16<T>) {
      return reinterpret_cast<const uint32_t&>(numbers);
    } else {
      const float2 wide = __bfloat1622float2(__hmul2_rn(numbers, as_pair((127 + kUnitExponent) * kBothHalves << 7)));
      return pack<T>(wide.x, wide.y);
    }
  }
};

// Calls `work(T(), Format())`.
template <typename Work>
void with_types(OctavoDType dtype, OctavoPacking packing, const Work& work) {
  if (is_scaled(packing)) return with_scaled_types(dtype, packing, work);
  with_element(dtype, [&](auto element) { packing == OCTAVO_MXFP4 ? work(element, Mxfp4()) : work(element, Plain()); });
}

}  // namespace octavo::cuda
