// How the experts' matrices lie on the device: in the order in which the tensor cores take them, so that every kernel
// streams contiguous bytes and a lane finds its operands in whole 16-byte words.
//
// A matrix is cut into panels of 64 rows, a panel along K into slices, and a slice into four strips of 16 rows, one for
// each warp. K is padded with zeros; rows that pad the last panel hold anything. formats.cuh has the inside of a slice.

#pragma once

#include <octavo/backend.h>

#include "cuda/linear/product.h"

namespace octavo::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kPanelStrips = 4;
inline constexpr int kPanelRows = kPanelStrips * kStripRows;
// Columns that share a scale in MXFP4. Experts' widths are multiples of it whatever their packing.
inline constexpr int kScaleColumns = 32;

constexpr int slice_bytes(OctavoPacking packing) {
  return kPanelRows * (packing == OCTAVO_MXFP4 ? kSliceDepth / 2 + kSliceDepth / kScaleColumns : 2 * kSliceDepth);
}

// Where a row lies. A lane gets the sums of both halves of one line.
struct StripPlace {
  int strip;
  int half;  // 0 or 1.
  int line;  // 0 to 7.
};

// One matrix for each expert.
struct Stack {
  OctavoPacking packing;
  bool gated;  // The rows for g, and then those for u.
  int experts;
  int rows;
  int depth;

  static constexpr Stack of(const OctavoWeight& weight, const OctavoExperts& op, bool gated) {
    const int experts = op.count + op.shared;
    return {weight.format.packing, gated, experts, weight.rows / experts, weight.columns};
  }

  constexpr int panels() const { return ceil_div(rows, kPanelRows); }
  constexpr int slices() const { return ceil_div(depth, kSliceDepth); }
  constexpr int out_width() const { return gated ? rows / 2 : rows; }
  constexpr size_t panel_bytes() const { return static_cast<size_t>(slices()) * slice_bytes(packing); }
  constexpr size_t panel_offset(int expert, int panel) const { return (expert * panels() + panel) * panel_bytes(); }
  constexpr size_t bytes() const { return panel_offset(experts, 0); }

  // A line pairs a g with its u. Without a gate, two lines hold four neighbouring rows, which one lane stores.
  constexpr int row_at(StripPlace at) const {
    return gated ? at.half * (rows / 2) + 8 * at.strip + at.line
                 : kStripRows * at.strip + at.line / 2 * 4 + 2 * at.half + at.line % 2;
  }

  constexpr StripPlace place_of(int row) const {
    if (gated) return {row % (rows / 2) / 8, row / (rows / 2), row % 8};
    return {row / kStripRows, row / 2 % 2, row % kStripRows / 4 * 2 + row % 2};
  }
};

// Moves rows of the stacked weight, on the device as `read_weight` wrote them, to their places in `target`.
void arrange_rows(cudaStream_t stream, const Stack& stack, void* target, const void* rows, int first_row,
                  int row_count);

}  // namespace octavo::cuda
