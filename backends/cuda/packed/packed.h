// Linears whose weight stays packed, in panels, and whose input is 16-bit.
//
// A weight with too few panels to keep a card busy has its K cut into segments, by its shape alone. Every kernel feeds
// a segment's products to the tensor cores 16 at a time, in the order of K, and adds the segments' sums from first to
// last. Few rows take the segments side by side and many take them in turn, with the same bits.

#pragma once

#include "cuda/linear/product.h"
#include "cuda/panels/stack.h"

namespace octavo::cuda {

inline constexpr int kMostSegments = 4;

constexpr bool is_packed(const OctavoWeight& weight) {
  return is_scaled(weight.format.packing) && weight.format.input == OCTAVO_PLAIN;
}

struct PackedWeight {
  Stack stack;
  int segments;        // 1, 2 or 4.
  int segment_chunks;  // The last may have fewer.

  static PackedWeight of(const OctavoWeight& weight);

  constexpr bool fuses_gate() const { return stack.rows % kStripRows == 0; }
  constexpr int first_chunk(int segment) const { return std::min(segment * segment_chunks, stack.chunks); }
};

void multiply_packed(const Queue& queue, const Product& product, const PackedWeight& weight);

// Before Hopper. A block has this many warps, each with a strip and perhaps only one segment of it.
inline constexpr int kPortableWarps = 8;
inline constexpr int kNarrowPortableRows = 16;
inline constexpr int kWidePortableRows = 64;

// Narrow tiles take the segments side by side.
void multiply_packed_portably(const Queue& queue, const Product& product, const PackedWeight& weight, bool narrow);

struct PackedTile {
  int rows;
  int most_panels;  // A warpgroup multiplies each.
  bool folds;       // It has room for a second set of sums, and so can take segments in turn.
};

inline constexpr std::array<PackedTile, 7> kPackedTiles = {
    {{8, 4, false}, {16, 4, false}, {32, 4, false}, {64, 4, false}, {128, 2, true}, {192, 2, true}, {256, 2, false}}};

inline constexpr int kMostFewRows = 16;     // Tiles up to this use mma.sync.
inline constexpr int kMostNarrowRows = 64;  // And those past this have a multiprocessor to themselves.

struct PackedPlan {
  int tile;  // In kPackedTiles.
  int panels;
  int cluster;       // 1, or a block for each segment.
  int shared_bytes;  // The ring takes as many stages as fit in these, unless that is too few.
};

void multiply_packed_on_hopper(const Queue& queue, const Product& product, const PackedWeight& weight,
                               const PackedPlan& plan);

}  // namespace octavo::cuda
