// What a head keeps of a sparse span: see OctavoPattern.

#pragma once

#include <octavo/backend.h>

#include <cstdint>
#include <vector>

#include "cpu/block_products.h"
#include "cpu/range.h"

namespace octavo::cpu {

// One head's part in a sparse span.
struct SparseHead {
  const Kernels& kernels;
  const KvCache& cache;
  const OctavoAttention& op;
  const PageTables& pages;
  int head;
  Range positions;
  const float* in;  // The span's first row.

  int head_dim() const { return cache.shape(op.cache).head_dim; }
  int tiles() const { return ceil_div(positions.size(), OCTAVO_SPARSE_TILE); }
  Range tile(int index) const {
    const int begin = positions.begin + index * OCTAVO_SPARSE_TILE;
    return {begin, std::min(begin + OCTAVO_SPARSE_TILE, positions.end)};
  }
  // Of its query or its output, from the span's first row.
  size_t offset(int position) const {
    return (static_cast<size_t>(position - positions.begin) * op.heads + head) * head_dim();
  }
  const std::byte* block(int position) const {
    return cache.block(pages, op.cache, head / (op.heads / cache.shape(op.cache).kv_heads), position);
  }
};

class SparseMask {
 public:
  // The floats that `find` works in.
  static size_t scratch_size(int positions, int head_dim);

  void find(const SparseHead& head, float* scratch);

  // In rising order.
  const std::vector<int>& columns() const { return columns_; }
  // The blocks that a tile sees before its own, each as the number of blocks by which it comes earlier. In rising
  // order, and perhaps going on past position 0.
  const std::vector<int>& distances(int tile) const { return distances_[is_by_tile_ ? tile : 0]; }
  // Whether the diagonals have that block already.
  bool covers(int distance) const { return is_covered_[distance] != 0; }

 private:
  void keep_diagonal(int diagonal);
  void find_lines(const SparseHead& head, const OctavoPattern& pattern, float* scratch);
  void find_blocks(const SparseHead& head, int count, float* scratch);

  std::vector<int> columns_;
  std::vector<std::vector<int>> distances_;
  std::vector<uint8_t> is_covered_;
  bool is_by_tile_ = false;
};

}  // namespace octavo::cpu
