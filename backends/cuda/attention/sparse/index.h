// What the kernels for a sparse span hand each other. See OctavoPattern.
//
// In the order of their launches, they estimate each head's scores, select its columns and diagonals, copy the columns
// into blocks like the cache's, list what each tile sees, and attend. The estimates are sums of integers, so the
// atomics that add them up change no bit.

#pragma once

#include "cuda/attention/kernels.h"

namespace octavo::cuda::attention {

static_assert(kBlockKeys == OCTAVO_SPARSE_KEYS && kPrefillRows == OCTAVO_SPARSE_TILE);

inline constexpr int kTileBlocks = OCTAVO_SPARSE_TILE / kBlockKeys;
inline constexpr int kPooledBlocks = OCTAVO_POOLED_KEYS / kBlockKeys;
// A head's keys are cut into this many parts, which are estimated side by side.
inline constexpr int kEstimateParts = 64;
// A probe's weights add up to this.
inline constexpr int kWholeWeight = 1 << 24;

// One array for each head.
template <typename T>
struct PerHead {
  T* data;
  size_t stride;

  constexpr T* operator[](int head) const { return data + head * stride; }
};

// How many of a head's distances and columns there are, or how many a tile takes.
struct alignas(8) Counts {
  int32_t distances;
  int32_t columns;
};

struct SparseIndex {
  const OctavoPattern* patterns;
  const int32_t* costliest_first;  // The heads.
  // Those of the columns, and then at `padded_end` those of the diagonals. Or for each tile, those of its blocks.
  PerHead<uint32_t> scores;
  PerHead<float2> masses;  // Of each probe in each part.
  void* pooled_queries;    // Laid out as the queries are, with a row for each tile.
  // A distance names a block by how many it comes before a tile's first. They rise, or else each tile has its own.
  PerHead<int32_t> distances;
  PerHead<uint8_t> is_covered;  // By distance.
  PerHead<int32_t> columns;     // Rising. The stride is a multiple of OCTAVO_SPARSE_TILE.
  PerHead<std::byte> copies;    // Of the columns, and then of the last one up to such a multiple.
  Counts* head_counts;
  PerHead<Counts> tile_counts;
  PerHead<uint32_t> hidden;   // For each tile, a bit for each column that it must not see.
  unsigned long long* tally;  // As in OctavoAnswers: the kept keys, and then the causal ones.
};

// Here a task has one head, so `layer` takes each head for a KV head of its own.
struct SparseProblem : Problem {
  SparseIndex index;
  Divisor by_true_group;
  Divisor by_tiles;
  int slot;
  int first_row;
  int begin, end;  // Positions.

  constexpr int tiles() const { return by_tiles.value(); }
  // Heads may differ a thousandfold in cost, so each task is a block, and the hardware deals them out as others end.
  constexpr int tasks() const { return tiles() * layer.heads; }
  constexpr int tile_begin(int tile) const { return begin + tile * OCTAVO_SPARSE_TILE; }
  constexpr int tile_end(int tile) const { return std::min(tile_begin(tile + 1), end); }
  constexpr int padded_end() const { return tile_begin(tiles()); }
  constexpr int pooled_count() const { return padded_end() / OCTAVO_POOLED_KEYS; }

  // Where a tile's own distances start, if it has any.
  constexpr int distances_at(const OctavoPattern& pattern, int tile) const {
    return pattern.kind == OCTAVO_BLOCK_SPARSE ? tile * kPooledBlocks * std::min(pattern.blocks, pooled_count()) : 0;
  }
  constexpr int hidden_at(int tile) const { return tile * static_cast<int>(index.columns.stride / 32); }
};

// Which kinds of pattern a layer has.
struct Estimates {
  bool lines = false;
  bool blocks = false;
};

void launch_estimate(const Queue& queue, const SparseProblem& problem, Estimates estimates);
void launch_select(const Queue& queue, const SparseProblem& problem);
void launch_prefill_portable(const Queue& queue, const SparseProblem& problem);
void launch_prefill_sm90(const Queue& queue, const SparseProblem& problem);

}  // namespace octavo::cuda::attention
