// How experts' matrices and packed linears' lie on the device: in the order in which the tensor cores take them, so
// that every kernel streams contiguous bytes and a lane finds its operands in whole 16-byte words.
//
// A matrix is cut into panels of 64 rows, a panel along K into chunks, and a chunk into four strips of 16 rows, one for
// each warp. K is padded with zeros; rows that pad the last panel hold anything. formats.cuh has the inside of a strip.

#pragma once

#include <octavo/backend.h>

#include <bit>

#include "cuda/linear/product.h"

namespace octavo::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kPanelStrips = 4;
inline constexpr int kPanelRows = kPanelStrips * kStripRows;
// The fewest columns that share a scale. A stack's depth is a multiple of it whatever its packing.
inline constexpr int kBlockColumns = 32;
inline constexpr int kSliceBlocks = kSliceDepth / kBlockColumns;
// A 16-bit number for each row of a strip.
inline constexpr int kStripScaleBytes = 2 * kStripRows;

constexpr bool is_scaled(OctavoPacking packing) { return packing != OCTAVO_PLAIN && packing != OCTAVO_MXFP4; }

// A strip of a chunk has its numbers, and then what goes with each of the chunk's groups of columns.
struct ChunkLayout {
  int slices;
  int strip_bytes;
  int group_shift;  // Block b of the chunk is in its group b >> group_shift.
  int group_bytes;  // In a strip: scales, and perhaps a second number for each.

  static constexpr ChunkLayout of(const OctavoFormat& format) {
    constexpr int kElements = kStripRows * kSliceDepth;
    if (format.packing == OCTAVO_PLAIN) return {1, 2 * kElements};
    if (format.packing == OCTAVO_MXFP4) return {1, kElements / 2 + kSliceBlocks * kStripRows, 0, kStripRows};
    const int groups = format.group == 0 ? 1 : 2 * kSliceDepth / format.group;
    const int group_bytes = (format.has_zeros || format.packing == OCTAVO_FP8 ? 2 : 1) * kStripScaleBytes;
    return {.slices = 2,
            .strip_bytes = (format.packing == OCTAVO_INT4 ? 1 : 2) * kElements + groups * group_bytes,
            .group_shift = std::countr_zero<unsigned>(2 * kSliceBlocks / groups),
            .group_bytes = group_bytes};
  }

  constexpr int depth() const { return slices * kSliceDepth; }
  constexpr int bytes() const { return kPanelStrips * strip_bytes; }
};

// Where a row lies. A lane gets the sums of both halves of one line.
struct StripPlace {
  int strip;
  int half;  // 0 or 1.
  int line;  // 0 to 7.
};

// One matrix for each expert, or a linear's one.
struct Stack {
  OctavoPacking packing;
  ChunkLayout chunk;
  bool halved;  // A line pairs a row of the first half with one of the second, as a gate needs.
  int matrices;
  int rows;
  int depth;
  int chunks;  // In a panel.

  static constexpr Stack of(const OctavoWeight& weight, int matrices, bool halved) {
    const ChunkLayout chunk = ChunkLayout::of(weight.format);
    return {.packing = weight.format.packing,
            .chunk = chunk,
            .halved = halved,
            .matrices = matrices,
            .rows = weight.rows / matrices,
            .depth = weight.columns,
            .chunks = ceil_div(weight.columns, chunk.depth())};
  }
  static constexpr Stack of_experts(const OctavoWeight& weight, const OctavoExperts& op, bool gated) {
    return of(weight, op.count + op.shared, gated);
  }
  // It is the same whether or not a gate follows.
  static constexpr Stack of_linear(const OctavoWeight& weight) { return of(weight, 1, true); }

  constexpr int strips() const { return ceil_div(rows, kStripRows); }
  constexpr int panels() const { return ceil_div(rows, kPanelRows); }
  constexpr size_t panel_bytes() const { return static_cast<size_t>(chunks) * chunk.bytes(); }
  constexpr size_t panel_offset(int matrix, int panel) const { return (matrix * panels() + panel) * panel_bytes(); }
  constexpr size_t bytes() const { return panel_offset(matrices, 0); }

  // Of a strip's first chunk, where strips count through the matrix.
  constexpr size_t strip_offset(int matrix, int strip) const {
    return panel_offset(matrix, strip / kPanelStrips) + strip % kPanelStrips * chunk.strip_bytes;
  }

  // Unless it is halved, two lines hold four neighbouring rows, which one lane stores.
  constexpr int row_at(StripPlace at) const {
    return halved ? 8 * (at.half * strips() + at.strip) + at.line
                  : kStripRows * at.strip + at.line / 2 * 4 + 2 * at.half + at.line % 2;
  }

  constexpr StripPlace place_of(int row) const {
    if (halved) return {row / 8 % strips(), row / 8 / strips(), row % 8};
    return {row / kStripRows, row / 2 % 2, row % kStripRows / 4 * 2 + row % 2};
  }
};

// Rows of a stacked weight, on the device as `read_weight` wrote them.
struct SourceRows {
  const uint8_t* bytes;
  OctavoFormat format;
  OctavoRowLayout layout;
  int first;
  int count;
};

// Moves them to their places in `target`. Other rows may be moved at the same time.
void arrange_rows(cudaStream_t stream, OctavoDType dtype, const Stack& stack, void* target, const SourceRows& rows);

}  // namespace octavo::cuda
