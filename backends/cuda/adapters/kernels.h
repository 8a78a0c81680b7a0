// An OctavoAdapt takes two kernels. `shrink` multiplies by the `down` matrices, in segments of K that only its width
// decides. `expand` adds the segments' sums from first to last, rounds them, and multiplies by `up`. A row's place in a
// tile, and the other rows there, change no bit.

#pragma once

#include <octavo/backend.h>

#include <array>
#include <cstdint>

#include "cuda/support/queue.h"

namespace octavo::cuda::adapters {

inline constexpr int kTileRows = 16;
inline constexpr int kRankStep = 16;  // Ranks are padded with zeros to a multiple of this.
inline constexpr int kMostRank = 1024;
inline constexpr int kSegmentDepth = 1024;
inline constexpr int kBlockColumns = 512;

// Rows that share a bank.
struct Tile {
  int32_t bank, count;
  std::array<int32_t, kTileRows> rows;

  bool operator==(const Tile&) const = default;
};

// What a bank has for a site.
struct alignas(8) Header {
  int32_t rank;  // Padded, or 0 for no factors.
  float scale;
};

struct Part {
  int first_column, width;
  int first_block;  // Of `expand`'s, along a tile.
  size_t down, up;  // Where its factors begin in a bank, in elements.
};

struct Problem {
  OctavoDType dtype;
  const uint16_t* in;
  uint16_t* out;  // Holds the base at first.
  int depth, width;
  int part_count;
  std::array<Part, OCTAVO_ADAPTED_PARTS> parts;
  int rank_steps;  // Of the highest rank.
  const Tile* tiles;
  const Header* headers;  // Of the op's first site in bank 0.
  int sites;
  const uint16_t* banks;
  size_t bank_elements;
  float* sums;  // Indexed [tile][part][rank step][segment][row][rank].

  constexpr int segments() const { return ceil_div(depth, kSegmentDepth); }
  constexpr size_t tile_sums() const { return size_t{kTileRows} * kRankStep * part_count * rank_steps * segments(); }
};

// Each takes the first `tiles` tiles, which may be empty.
void shrink(const Queue& queue, const Problem& problem, int tiles);
void expand(const Queue& queue, const Problem& problem, int tiles);

}  // namespace octavo::cuda::adapters
