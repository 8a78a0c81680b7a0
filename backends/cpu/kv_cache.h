#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/batch.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace octavo::cpu {

// Keys and values in the program's dtype, laid out as the right-hand sides of attention's two products.
//
// A page is contiguous, so only pages in use take memory. It holds, by layer and then by head, a block for each 16
// positions. A block is one strip of keys, with a column for each position, and then a strip of values for each 16
// dimensions, with a step for each position.
class KvCache {
 public:
  static constexpr int kBlockSize = kStripWidth;
  static constexpr int kMaxHeadDim = 1024;

  explicit KvCache(const OctavoProgram& program);

  uint64_t page_bytes() const { return page_bytes_; }
  void allocate(int pages);

  OctavoDType dtype() const { return dtype_; }
  const OctavoCacheGroup& shape(OctavoCacheLayer layer) const { return groups_[layer.group]; }

  // The block that holds `position`.
  std::byte* block(const PageTables& pages, OctavoCacheLayer layer, int head, int position) const;
  // Where a block's strip of values for dimensions from 16 * `strip` starts.
  size_t value_offset(int head_dim, int strip) const {
    return (round_up(head_dim, kStripWidth) + strip * kBlockSize) * kStripWidth * element_bytes(dtype_);
  }

  void store(const Kernels& kernels, const Batch::Row& row, OctavoCacheLayer layer, int head, const float* key,
             const float* value) const;

 private:
  size_t block_bytes(int head_dim) const { return 2 * value_offset(head_dim, 0); }

  OctavoDType dtype_;
  int page_size_;
  std::vector<OctavoCacheGroup> groups_;
  uint64_t page_bytes_ = 0;
  Memory memory_;
};

}  // namespace octavo::cpu
