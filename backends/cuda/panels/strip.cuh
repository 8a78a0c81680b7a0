// What goes into a strip, and what comes out of it.

#pragma once

#include "cuda/panels/stack.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda {

inline constexpr int kSliceSteps = kSliceDepth / 16;

// What one lane needs of one row in one chunk: the columns first_k + 8 i + 2 quarter and the next, for each i.
struct RowPart {
  const uint8_t* row;  // As `read_weight` wrote it.
  OctavoFormat format;
  OctavoRowLayout layout;
  int depth;
  int first_k;
  int half, line, quarter;

  __device__ int lane() const { return 4 * line + quarter; }
};

// A lane's part of a slice, as the left operand of each step of 16 along K. Word 2 i + h of step s holds the columns
// 16 s + 8 i + 2 (lane % 4) and the next, of line lane / 4 in half h.
struct Operands {
  uint32_t steps[kSliceSteps][4];
};

// Packed numbers become BF16 by being read as tiny ones, subnormals included. One product makes up for most of that and
// applies the scale; the rest is this power of two, by which the sum is multiplied. So weights below 2^-78 lose bits.
// F16 has no range to spare for that.
inline constexpr int kUnitExponent = 48;
template <typename T>
inline constexpr float kPackedUnit = kIsBf16<T> ? uint64_t{1} << kUnitExponent : 1;

// A number in each half of a word is this times as much.
inline constexpr uint32_t kBothHalves = 0x00010001;

}  // namespace octavo::cuda
