#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/batch.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/pages.h"

namespace octavo::cpu {

// Keys and values in the program's dtype or FP8, laid out as the right-hand sides of attention's two products.
//
// A page is contiguous, so only pages in use take memory. It holds, by layer and then by head, a block for each 16
// positions. A block is one strip of keys, with a column for each position, and then a strip of values for each 16
// dimensions, with a step for each position.
class KvCache {
 public:
  static constexpr int kBlockSize = kStripWidth;
  static constexpr int kMaxHeadDim = 1024;

  KvCache(const OctavoProgram& program, const Pages& pages);

  // What a page of the largest group takes.
  static size_t page_bytes(const OctavoProgram& program);

  static size_t block_bytes(const OctavoProgram& program, int head_dim);
  size_t block_bytes(int head_dim) const { return 2 * value_offset(head_dim, 0); }

  // Whether attention multiplies with the PairKernels.
  bool takes_pairs(const Kernels& kernels, OctavoCacheLayer layer) const {
    return kernels.pairs.multiply != nullptr && strip_type() == OCTAVO_BF16 && shape(layer).head_dim % kRunSteps == 0;
  }
  // Indexes the kernels that read its strips.
  int strip_type() const { return is_fp8_ ? kFp8Strip : dtype_; }
  // What those read must be multiplied by these.
  float key_unit(OctavoCacheLayer layer) const { return is_fp8_ ? layer.key_scale * Fp8::kUnit : 1; }
  float value_unit(OctavoCacheLayer layer) const { return is_fp8_ ? layer.value_scale * Fp8::kUnit : 1; }
  const OctavoCacheGroup& shape(OctavoCacheLayer layer) const { return groups_[layer.group]; }

  // The block that holds `position`.
  std::byte* block(const PageTables& pages, OctavoCacheLayer layer, int head, int position) const;
  // Where a block's strip of values for dimensions from 16 * `strip` starts.
  size_t value_offset(int head_dim, int strip) const {
    return (round_up(head_dim, kStripWidth) + strip * kBlockSize) * kStripWidth * element_bytes_;
  }

  void store(const Kernels& kernels, const Batch::Row& row, OctavoCacheLayer layer, int head, const float* key,
             const float* value) const;
  // One key and its value, between any two blocks.
  void copy_token(int head_dim, const std::byte* from, int from_place, std::byte* to, int to_place) const;

 private:
  const Pages& pages_;
  OctavoDType dtype_;
  bool is_fp8_;
  size_t element_bytes_;
  int page_size_;
  std::vector<OctavoCacheGroup> groups_;
};

}  // namespace octavo::cpu
