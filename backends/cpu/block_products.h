#pragma once

#include <algorithm>
#include <span>

#include "cpu/kv_cache.h"

namespace octavo::cpu {

// Attention's two products for one head's queries, with any whole blocks of the cache's layout.
class BlockProducts {
 public:
  static constexpr int kBlockSize = KvCache::kBlockSize;
  static constexpr int kMostBlocks = 16;  // In one call.

  using Blocks = std::span<const std::byte* const>;

  // Rows of floats.
  struct Rows {
    float* data;
    size_t stride;

    float* operator[](size_t row) const { return data + row * stride; }
    Rows from(size_t row, size_t column = 0) const { return {(*this)[row] + column, stride}; }
  };

  BlockProducts(const Kernels& kernels, const KvCache& cache, const OctavoAttention& op)
      : kernels_(kernels),
        cache_(cache),
        head_dim_(cache.shape(op.cache).head_dim),
        scale_(op.scale * cache.key_unit(op.cache)),
        paired_(cache.takes_pairs(kernels, op.cache)) {}

  int head_dim() const { return head_dim_; }
  // The most queries in one call.
  int tile_rows() const { return paired_ ? kernels_.pairs.blocking.tile_rows : kTileRows; }
  // The room for a query or a result.
  static size_t head_stride(int head_dim) { return round_up(head_dim, kPanelWidth); }

  // Into the form that `score` takes. It may work in place.
  void load_query(const float* in, float* out) const {
    kernels_.scale_by(in, scale_, head_dim_, out);
    if (paired_) kernels_.pairs.round(out, head_dim_, out);
  }

  // May write up to the next multiple of kPanelWidth.
  void score(Rows queries, int count, Blocks blocks, Rows scores) const {
    for (size_t first = 0; first < blocks.size(); first += kPanelStrips) {
      const std::byte* strips[kPanelStrips];
      for (size_t i = 0; i < kPanelStrips; ++i) strips[i] = blocks[std::min(first + i, blocks.size() - 1)];
      multiply({.rows = count,
                .depth = head_dim_,
                .left = queries.data,
                .left_stride = queries.stride,
                .strips = strips,
                .strip_count = static_cast<int>(std::min<size_t>(kPanelStrips, blocks.size() - first)),
                .run_depth = head_dim_,
                .out = scores.data + first * kBlockSize,
                .out_stride = scores.stride});
    }
  }

  // results = weights * values. It spoils the weights.
  void weigh_values(Rows weights, int count, Blocks blocks, Rows results) const {
    const int keys = static_cast<int>(blocks.size()) * kBlockSize, value_strips = ceil_div(head_dim_, kStripWidth);
    for (int row = 0; paired_ && row < count; ++row) kernels_.pairs.round(weights[row], keys, weights[row]);
    for (int first = 0; first < value_strips; first += kPanelStrips) {
      const std::byte* strips[kMostBlocks * kPanelStrips];
      for (int i = 0; i < kPanelStrips; ++i) {
        const size_t offset = cache_.value_offset(head_dim_, std::min(first + i, value_strips - 1));
        for (size_t block = 0; block < blocks.size(); ++block)
          strips[block * kPanelStrips + i] = blocks[block] + offset;
      }
      multiply({.rows = count,
                .depth = keys,
                .left = weights.data,
                .left_stride = weights.stride,
                .strips = strips,
                .strip_count = std::min(kPanelStrips, value_strips - first),
                .run_depth = kBlockSize,
                .out = results.data + ptrdiff_t{first} * kStripWidth,
                .out_stride = results.stride});
    }
  }

 private:
  void multiply(Product product) const {
    if (!paired_) return kernels_.multiply[cache_.strip_type()](product);
    product.depth /= 2;
    product.run_depth /= 2;
    kernels_.pairs.multiply(product);
  }

  const Kernels& kernels_;
  const KvCache& cache_;
  int head_dim_;
  float scale_;
  bool paired_;
};

}  // namespace octavo::cpu
