// What the host and every kernel agree on: how keys are grouped, where they are stored, and the unit of work.

#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace octavo::cuda::attention {

// ---- Grouping, by absolute position. The sizes of tiles and segments decide a row's bits. ----

inline constexpr int kBlockKeys = 16;  // Stored and copied together.

// Heads are padded with zeros to one of three widths.
inline constexpr int kMostWidth = 256;
constexpr int padded_width(int head_dim) { return head_dim <= 64 ? 64 : head_dim <= 128 ? 128 : kMostWidth; }

// A tile is one step of the online softmax. Its keys take 32 KiB at most.
constexpr int tile_keys(int width) { return width <= 128 ? 128 : 64; }
constexpr int tile_blocks(int width) { return tile_keys(width) / kBlockKeys; }

// Full attention is a window that no sequence outgrows.
inline constexpr int kNoWindow = std::numeric_limits<int32_t>::max();
constexpr int first_visible(int position, int window) { return std::max(position - (window - 1), 0); }

// The softmax starts afresh in each segment of tiles, so that decode can run segments in parallel. Prefill pays for
// every boundary, so their number grows only as the square root of the length: segments hold 512 keys up to position
// 4,096, then 1,024 up to 16,384, 2,048 up to 65,536, and so on. They stop growing where the window begins to slide.
// Returns the first tile after the segment that holds `tile`.
constexpr int segment_end(int tile, int width, int window) {
  int tiles = 512 / tile_keys(width);
  for (int rest = std::min(tile * tile_keys(width), window - 1) >> 12; rest > 0; rest >>= 2) tiles *= 2;
  return (tile | (tiles - 1)) + 1;
}

// ---- Storage ----
// The cache is indexed [layer][page][KV head][block][keys, values], and a block is already what tensor cores want to
// find in shared memory, so that plain copies load it.
//
// Every value in a block that a sequence has begun is finite, because a masked key's weight is 0 and 0 * NaN is not.
// Other blocks, and those wholly before the window, may hold anything and are never read.

constexpr int block_bytes(int width, bool fp8 = false) { return kBlockKeys * width * (fp8 ? 1 : 2); }
constexpr int tile_bytes(int width, bool fp8 = false) { return tile_blocks(width) * block_bytes(width, fp8); }

// The offset of a key's 16-byte chunk in a run of blocks: groups of 8 keys by 128 bytes, in the 128-byte swizzle.
constexpr unsigned chunk_offset(unsigned width, unsigned key, unsigned chunk) {
  return key / 8 * width * 16 + chunk / 8 * 1024 + key % 8 * 128 + (chunk % 8 ^ key % 8) * 16;
}

// The offset of a head's pair of elements. Each 16 pairs are stored transposed, 4 by 4, which makes the elements that
// one thread holds of a query or an output 16 adjacent bytes.
constexpr unsigned pair_offset(unsigned width, unsigned key, unsigned pair) {
  return chunk_offset(width, key, pair / 16 * 4 + pair % 4) + pair / 4 % 4 * 4;
}

// The same two for FP8, where keys of 64 elements have rows of 64 bytes. Word i of chunk c holds the pairs that widen
// into word i of chunks 2 c and 2 c + 1.
constexpr unsigned narrow_chunk_offset(unsigned width, unsigned key, unsigned chunk) {
  return width == 64 ? key * 64 + (chunk ^ key / 2 % 4) * 16 : chunk_offset(width / 2, key, chunk);
}

constexpr unsigned narrow_pair_offset(unsigned width, unsigned key, unsigned pair) {
  return narrow_chunk_offset(width, key, pair / 16 * 2 + pair / 2 % 2) + pair / 4 % 4 * 4 + pair % 2 * 2;
}

// ---- Work ----
// The heads that share a KV head are packed into rows: row r is head r % group of the step's token r / group.

inline constexpr int kDecodeRows = 16;
inline constexpr int kPrefillRows = 128;

// Some packed rows of one span against a run of whole segments, done once for each KV head. An empty one ends a list.
struct alignas(16) Work {
  int32_t slot;
  int32_t first_row, row_count;
  int32_t first_tile, end_tile;  // Kernels skip the tiles that none of the rows sees.
  // If the rows' keys are shared among several items, each leaves a partial result for each row, and the last to
  // finish folds them. Only part 0 may hold several segments, because folding goes from left to right.
  int32_t part, part_count;
  int32_t first_partial;

  bool operator==(const Work&) const = default;
};

// A partial result is a head's accumulator, then its maximum and its sum, padded to 16 bytes.
constexpr int partial_floats(int width) { return width + 4; }

}  // namespace octavo::cuda::attention
