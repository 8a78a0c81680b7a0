// The layout of packed weights, and of the rounded inputs that integer products multiply them by.
//
// A panel is its groups one after another. A group has a scale for each of the panel's columns, then perhaps a zero for
// each, and then lines of numbers. A line has a 32-bit word for each column:
//  - INT8: four steps, a byte each, which is how the dot-product and tile instructions take them.
//  - INT4 and MXFP4: four steps in the bytes' low halves, and the next four in their high halves.
// A line of FP8 has four steps too, but one after another, since only neighbouring numbers are cheap to widen.

#pragma once

#include <octavo/backend.h>

#include <cstddef>
#include <cstdint>

#include "cpu/strip.h"

namespace octavo::cpu {

// Groups and rows are made of runs of this many steps.
inline constexpr int kRunSteps = 32;
// How far ahead of their use weights are prefetched, when they are read in order.
inline constexpr size_t kLookAhead = 3072;
inline constexpr size_t kLineBytes = kPanelWidth * sizeof(int32_t);

constexpr int line_steps(OctavoPacking packing) { return packing == OCTAVO_INT4 || packing == OCTAVO_MXFP4 ? 8 : 4; }
// The zero of a format that has none of its own.
constexpr int middle_number(OctavoPacking packing) { return packing == OCTAVO_INT4 ? 8 : 128; }

struct PanelLayout {
  OctavoPacking packing;
  OctavoDType scale_type;  // MXFP4 has a byte instead.
  bool has_zeros;
  int group;  // Its steps.

  size_t scale_bytes() const { return packing == OCTAVO_MXFP4 ? 1 : element_bytes(scale_type); }
  size_t zeros_at() const { return kPanelWidth * scale_bytes(); }
  size_t lines_at() const { return zeros_at() + (has_zeros ? kPanelWidth : 0); }
  size_t lines_bytes(int steps) const { return steps * (kLineBytes / line_steps(packing)); }
  // Where the group and the line that hold `step` start.
  size_t group_offset(int step) const { return step / group * (lines_at() + lines_bytes(group)); }
  size_t line_offset(int step) const {
    return group_offset(step) + lines_at() + step % group / line_steps(packing) * kLineBytes;
  }
};

// A panel from the start of some run on.
struct PackedSteps {
  PanelLayout layout;
  const std::byte* panel;
  int first;
};

// A run of a rounded row, with numbers as wide as the kernels prefer.
template <typename Number>
struct RoundedRun {
  float scale;
  float sum;  // Of the numbers.
  Number numbers[kRunSteps];
};

}  // namespace octavo::cpu
