// Rows rounded to FP8 or INT8, as OctavoFormat says of a product's input.

#pragma once

#include <octavo/backend.h>

#include <cstdint>

#include "cuda/support/runtime.h"

namespace octavo::cuda {

// The columns of a group that shares a scale. Rows of rounded numbers are padded with zeros to a multiple of this.
inline constexpr int kRoundedGroup = 128;

constexpr int rounded_width(int width) { return round_up(width, kRoundedGroup); }

// An element is its number, an E4M3 or a signed byte, times its scale.
struct RoundedRows {
  OctavoPacking packing = OCTAVO_PLAIN;  // Plain stands for no such rows.
  bool grouped = false;                  // Or else a row is one group.
  float fixed_scale = 0;                 // If above 0, it serves all, and `scales` is not used.
  uint8_t* numbers = nullptr;
  float* scales = nullptr;  // That of a row's group is at group * scale_stride + row.
  int scale_stride = 0;     // A multiple of 4.

  constexpr bool exist() const { return packing != OCTAVO_PLAIN; }
  constexpr bool scaled_by_row() const { return !grouped && fixed_scale == 0; }
};

}  // namespace octavo::cuda
