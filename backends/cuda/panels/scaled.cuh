// INT4, INT8 and FP8 in a strip. Each operand is (number - zero) * scale, rounded once.

#pragma once

#include "cuda/panels/strip.cuh"

namespace octavo::cuda {

// What a kernel may assume of a layout. It saves instructions and changes no bit.
enum class Shortcut {
  kNone,
  kOneGroup,  // In a chunk.
  kCentred,   // That, and BF16 without zeros. The middle number times a scale is then exact, so one FMA does it all.
};

// Numbers lie in 16-byte words, by slice and lane. Each half of a 32-bit word has one column's for both halves of the
// line, and for INT4 those of the column 8 further on above them. So a mask leaves a pair of operands in place.
//
// Then each group has a word for each line, with the scales of its two halves; and a second one with the zeros, as
// `widen` would give them, or for FP8 with what rounding took from the scales.
//
// An integer at the bottom of a BF16 reads as 2^133 times too small, so a scale above 2^43 counts as infinite. In F16
// it is set below the leading bit of 1,024, which the zero takes away again, and FP8's scales must be below 256.
template <OctavoPacking Packing, Shortcut Taken = Shortcut::kNone>
class Scaled {
  static constexpr bool kIsFp8 = Packing == OCTAVO_FP8;
  static constexpr int kBits = Packing == OCTAVO_INT4 ? 4 : 8;
  static constexpr int kWordPairs = 8 / kBits;  // Of one row.
  static constexpr int kSliceWords = 2 * kSliceSteps / kWordPairs;

 public:
  static constexpr int kSlices = 2;
  static constexpr int kMostStripBytes = ChunkLayout::of({Packing, kBlockColumns, 1}).strip_bytes;
  template <typename T>
  static constexpr float kUnit = kPackedUnit<T>;

  // A lane's part of a slice, still packed.
  struct Words {
    uint32_t numbers[kSliceWords];
    uint32_t scales[kSliceBlocks];
    uint32_t seconds[kSliceBlocks];
  };

  // Calls `work(the format with the best shortcut)`.
  template <typename T, typename Work>
  __device__ static void with_shortcut(const ChunkLayout& chunk, const Work& work) {
    if (1 << chunk.group_shift < kSlices * kSliceBlocks) return work(Scaled());
    if (kIsBf16<T> && !has_seconds(chunk)) return work(Scaled<Packing, Shortcut::kCentred>());
    work(Scaled<Packing, Shortcut::kOneGroup>());
  }

  __device__ static int strip_bytes(const ChunkLayout& chunk) { return chunk.strip_bytes; }

  template <typename T>
  __device__ static void store(const ChunkLayout& chunk, uint8_t* strip, const RowPart& part) {
    for (int word = 0; word < kSlices * kSliceWords; ++word) {
      uint32_t bits = 0, mask = 0;
#pragma unroll
      for (int pair = 0; pair < kWordPairs; ++pair) {
        const int shift = 8 * pair + kBits * part.half;
        bits |= read_pair(part, part.first_k + 8 * (word * kWordPairs + pair) + 2 * part.quarter) << shift;
        mask |= kNumberMask << shift;
      }
      // The other half's row may be arriving on another stream.
      uint32_t* target = reinterpret_cast<uint32_t*>(strip) + 4 * (word / 4 * kWarpSize + part.lane()) + word % 4;
      atomicAnd(target, ~mask);
      atomicOr(target, bits);
    }
    if (part.quarter << chunk.group_shift < kSlices * kSliceBlocks) store_group<T>(chunk, strip, part, part.quarter);
  }

  template <typename T>
  __device__ static Words read(const ChunkLayout& chunk, const uint8_t* strip, int slice, int lane) {
    Words words;
#pragma unroll
    for (int first = 0; first < kSliceWords; first += 4) {
      const uint4 four = reinterpret_cast<const uint4*>(strip)[(slice * kSliceWords + first) / 4 * kWarpSize + lane];
      memcpy(words.numbers + first, &four, sizeof four);
    }
#pragma unroll
    for (int block = 0; block < kSliceBlocks; ++block) {
      const int group = Taken != Shortcut::kNone ? 0 : (slice * kSliceBlocks + block) >> chunk.group_shift;
      const auto* lines = reinterpret_cast<const uint32_t*>(strip + kGroupsAt + group * chunk.group_bytes);
      constexpr uint32_t kMiddles = stored_zero<T>(kMiddle, 0) | stored_zero<T>(kMiddle, 1) << 16;
      words.scales[block] = lines[lane / 4];
      if (Taken == Shortcut::kCentred) {
        words.seconds[block] = as_word(__hmul2_rn(__hneg2(as_pair<T>(kMiddles)), as_pair<T>(words.scales[block])));
      } else {
        words.seconds[block] = has_seconds(chunk) ? lines[8 + lane / 4] : kMiddles;
      }
    }
    return words;
  }

  template <typename T>
  __device__ static void expand(const Words& words, int step, uint32_t (&operands)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = 2 * step + i / 2, half = i % 2;
      const Pair<T> numbers = as_pair<T>(widen<T>(words.numbers[pair / kWordPairs] >> 8 * (pair % kWordPairs), half));
      const Pair<T> scale = spread<T>(words.scales[step / 2], half), second = spread<T>(words.seconds[step / 2], half);
      if (kIsFp8) {
        operands[i] = as_word(__hfma2(numbers, scale, __hmul2_rn(numbers, second)));
      } else {
        operands[i] = as_word(Taken == Shortcut::kCentred ? __hfma2(numbers, scale, second)
                                                          : __hmul2_rn(__hsub2_rn(numbers, second), scale));
      }
    }
  }

  template <typename T>
  __device__ static Operands expand(const Words& words) {
    Operands operands;
#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) expand<T>(words, step, operands.steps[step]);
    return operands;
  }

  template <typename T>
  __device__ static Operands load(const ChunkLayout& chunk, const uint8_t* strip, int slice, int lane) {
    return expand<T>(read<T>(chunk, strip, slice, lane));
  }

 private:
  static constexpr int kGroupsAt = kSlices * kSliceWords * kWarpSize * sizeof(uint32_t);
  static constexpr uint32_t kNumberMask = ((1 << kBits) - 1) * kBothHalves;
  static constexpr int kMiddle = 1 << (kBits - 1);
  static constexpr float kLeastScale = 0x1p-78F;  // Smaller ones count as 0, since kCentred would round twice.

  template <typename T>
  using Pair = std::conditional_t<kIsBf16<T>, __nv_bfloat162, __half2>;

  template <typename T>
  __device__ static Pair<T> as_pair(uint32_t word) {
    return reinterpret_cast<const Pair<T>&>(word);
  }

  __device__ static uint32_t as_word(auto pair) { return reinterpret_cast<const uint32_t&>(pair); }

  template <typename T>
  __device__ static Pair<T> spread(uint32_t word, int half) {
    const T element = half == 0 ? as_pair<T>(word).x : as_pair<T>(word).y;
    return {element, element};
  }

  __device__ static bool has_seconds(const ChunkLayout& chunk) {
    return kIsFp8 || chunk.group_bytes > kStripScaleBytes;
  }

  // How far from the bottom `widen` leaves an integer.
  static constexpr int lift(int half) { return kBits == 4 ? 4 * half : 0; }

  // What `widen` makes of a 0. In F16 that is the power of two at which an integer's last bit counts 1.
  template <typename T>
  static constexpr uint32_t base(int half) {
    return kIsBf16<T> ? 0 : (25 - lift(half)) << 10;
  }

  template <typename T>
  static constexpr uint32_t stored_zero(uint32_t zero, int half) {
    return base<T>(half) | zero << lift(half);
  }

  template <typename T>
  __device__ static int scale_exponent(int half) {
    if (kIsBf16<T>) return (kIsFp8 ? 120 : 133 - lift(half)) - kUnitExponent;
    return kIsFp8 ? 8 : 0;
  }

  // The pair of one half, from the word's low bytes if it is INT4.
  template <typename T>
  __device__ static uint32_t widen(uint32_t word, int half) {
    if constexpr (kIsFp8) {
      constexpr int kShift = kIsBf16<T> ? 4 : 1;
      const uint32_t high = half == 1 ? word : word << 8;
      return (high & 0x8000 * kBothHalves) | (high >> kShift & (0x7F00 >> kShift) * kBothHalves);
    } else if constexpr (kBits == 8) {
      return __byte_perm(word, base<T>(half), half == 1 ? 0x5351 : 0x5250);
    } else if constexpr (kIsBf16<T>) {
      return word & kNumberMask << lift(half);
    } else {
      uint32_t pair;  // (a & b) | c, which the compiler would make two instructions.
      asm("lop3.b32 %0, %1, %2, %3, 0xEA;"
          : "=r"(pair)
          : "r"(word), "r"(kNumberMask << lift(half)), "r"(base<T>(half) * kBothHalves));
      return pair;
    }
  }

  __device__ static uint32_t read_pair(const RowPart& part, int k) {
    if (k >= part.depth) return 0;
    if (kBits == 8) return part.row[k] | part.row[k + 1] << 16;
    return (part.row[k / 2] & 15) | part.row[k / 2] >> 4 << 16;
  }

  template <typename T>
  __device__ static void store_group(const ChunkLayout& chunk, uint8_t* strip, const RowPart& part, int group) {
    const int k = part.first_k + (group << chunk.group_shift) * kBlockColumns;
    const int index = part.format.group == 0 || k >= part.depth ? 0 : k / part.format.group;
    const auto* scales =
        reinterpret_cast<const std::conditional_t<kIsFp8, float, T>*>(part.row + part.layout.scales_at);
    const float given = k < part.depth ? static_cast<float>(scales[index]) : 0;
    const float scale = fabsf(given) < kLeastScale ? 0 : ldexpf(given, scale_exponent<T>(part.half));
    T* target = reinterpret_cast<T*>(strip + kGroupsAt + group * chunk.group_bytes) + 2 * part.line + part.half;
    const T rounded = from_float<T>(scale);
    *target = rounded;
    if (kIsFp8) {
      target[kStripRows] = from_float<T>(scale - to_float(rounded));
    } else if (has_seconds(chunk)) {
      reinterpret_cast<uint16_t*>(target)[kStripRows] =
          stored_zero<T>(part.row[part.layout.zeros_at + index], part.half);
    }
  }
};

// Calls `work(T(), Scaled<packing>())`.
template <typename Work>
void with_scaled_types(OctavoDType dtype, OctavoPacking packing, const Work& work) {
  with_element(dtype, [&](auto element) {
    if (packing == OCTAVO_INT4) return work(element, Scaled<OCTAVO_INT4>());
    if (packing == OCTAVO_INT8) return work(element, Scaled<OCTAVO_INT8>());
    work(element, Scaled<OCTAVO_FP8>());
  });
}

}  // namespace octavo::cuda
