#include "cpu/sparse_attention.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "cpu/program.h"

namespace octavo::cpu {
namespace {

using Rows = BlockProducts::Rows;

constexpr int kBlockSize = KvCache::kBlockSize;
constexpr int kMostBlocks = BlockProducts::kMostBlocks;
constexpr int kWeightStride = kMostBlocks * kBlockSize + kPanelWidth;
static_assert(kMostBlocks * kBlockSize >= OCTAVO_SPARSE_TILE);

// A bit for each key of a block.
using KeyBits = uint16_t;

// The softmax of a tile's queries, over blocks that come a few at a time. Its own blocks must come first.
class TileSoftmax {
 public:
  static size_t scratch_size(int head_dim) {
    return (2 * OCTAVO_SPARSE_TILE + kMostTileRows) * BlockProducts::head_stride(head_dim) +
           size_t{kMostTileRows} * kWeightStride;
  }

  TileSoftmax(const SparseHead& head, Range positions, float* scratch)
      : head_(head),
        products_(head.kernels, head.cache, head.op),
        positions_(positions),
        queries_{scratch, BlockProducts::head_stride(head.head_dim())},
        totals_(queries_.from(OCTAVO_SPARSE_TILE)),
        results_(totals_.from(OCTAVO_SPARSE_TILE)),
        weights_{results_[kMostTileRows], kWeightStride} {
    for (int row = 0; row < positions.size(); ++row) {
      products_.load_query(head.in + head.offset(positions.begin + row), queries_[row]);
    }
  }

  // Some key of it must be seen.
  void add(const std::byte* block, KeyBits hidden = 0) {
    blocks_[count_] = block;
    hidden_[count_] = hidden;
    if (++count_ == kMostBlocks) flush();
  }

  void store(float sink, float* out) {
    if (count_ > 0) flush();
    for (int row = 0; row < positions_.size(); ++row) {
      const float sum = scales_[row].sum + std::exp(sink - scales_[row].max);
      head_.kernels.scale_by(totals_[row], head_.cache.value_unit(head_.op.cache) / sum, head_.head_dim(),
                             out + head_.offset(positions_.begin + row));
    }
  }

 private:
  void flush() {
    const BlockProducts::Blocks blocks(blocks_.data(), count_);
    const int parts = ceil_div(positions_.size(), products_.tile_rows());
    for (int part = 0; part < parts; ++part) {
      const Range rows = part_of({0, positions_.size()}, parts, part);
      std::array<SoftmaxScale, kMostTileRows> scales;
      products_.score(queries_.from(rows.begin), rows.size(), blocks, weights_);
      for (int i = 0; i < rows.size(); ++i) scales[i] = weigh(rows.begin + i, weights_[i]);
      products_.weigh_values(weights_, rows.size(), blocks, results_);
      for (int i = 0; i < rows.size(); ++i) fold(rows.begin + i, scales[i], results_[i]);
    }
    count_ = 0;
    is_first_ = false;
  }

  SoftmaxScale weigh(int row, float* scores) const {
    const int keys = count_ * kBlockSize;
    if (head_.op.softcap > 0) head_.kernels.soft_cap(scores, keys, head_.op.softcap);
    if (is_first_) std::fill(scores + row + 1, scores + round_up(positions_.size(), kBlockSize), -INFINITY);
    for (int block = 0; block < count_; ++block) {
      for (unsigned bits = hidden_[block]; bits != 0; bits &= bits - 1) {
        scores[block * kBlockSize + std::countr_zero(bits)] = -INFINITY;
      }
    }
    return head_.kernels.exponentiate(scores, keys);
  }

  void fold(int row, SoftmaxScale scale, const float* result) {
    SoftmaxScale& total = scales_[row];
    if (is_first_) {
      total = scale;
      std::copy_n(result, head_.head_dim(), totals_[row]);
      return;
    }
    const float max = std::max(total.max, scale.max);
    const float earlier = std::exp(total.max - max), later = std::exp(scale.max - max);
    head_.kernels.blend(totals_[row], earlier, result, later, head_.head_dim(), totals_[row]);
    total = {max, total.sum * earlier + scale.sum * later};
  }

  const SparseHead& head_;
  BlockProducts products_;
  Range positions_;
  Rows queries_, totals_, results_, weights_;
  std::array<SoftmaxScale, OCTAVO_SPARSE_TILE> scales_;
  std::array<const std::byte*, kMostBlocks> blocks_;
  std::array<KeyBits, kMostBlocks> hidden_;
  int count_ = 0;
  bool is_first_ = true;
};

}  // namespace

SparseAttention::Sizes::Sizes(const OctavoProgram& program) {
  const int positions = program.limits.positions;
  for (const OctavoOp* any : ops_of(program)) {
    if (any->kind != OCTAVO_OP_ATTENTION || any->attention.patterns == nullptr) continue;
    const OctavoAttention& op = any->attention;
    const int head_dim = program.cache_groups[op.cache.group].head_dim;
    scratch = std::max({scratch, SparseMask::scratch_size(positions, head_dim), TileSoftmax::scratch_size(head_dim)});
    heads = std::max<size_t>(heads, op.heads);
    for (const OctavoPattern& pattern : std::span(op.patterns, op.heads)) {
      const int columns = std::min(std::max(pattern.columns, OCTAVO_KEPT_COLUMNS), positions);
      copy_bytes = std::max(copy_bytes, (1 + ceil_div(columns, kBlockSize)) * KvCache::block_bytes(program, head_dim));
    }
  }
}

SparseAttention::SparseAttention(Device& device, const KvCache& cache, const OctavoProgram& program)
    : device_(device),
      cache_(cache),
      sizes_(program),
      scratch_(device.pool().size(), sizes_.scratch),
      copies_(sizes_.heads * sizes_.copy_bytes, "sparse attention"),
      masks_(sizes_.heads) {}

size_t SparseAttention::workspace_bytes(const OctavoProgram& program, int threads) {
  const Sizes sizes(program);
  return PerThread<float>::bytes(threads, sizes.scratch) + sizes.heads * sizes.copy_bytes;
}

void SparseAttention::run(const OctavoAttention& op, const Batch& batch, const float* sinks, const float* in,
                          float* out) {
  for (const Batch::Span& span : batch.spans) {
    if (!span.is_sparse) continue;
    const Batch::Row& first = batch.rows[span.first_row];
    const size_t start = static_cast<size_t>(span.first_row) * op.heads * cache_.shape(op.cache).head_dim;
    const auto head_at = [&](int head) {
      return SparseHead{device_.kernels(), cache_, op,
                        *first.pages,      head,   {first.position, first.position + span.row_count},
                        in + start};
    };
    device_.pool().for_each(op.heads, [&](int head, int thread) {
      masks_[head].find(head_at(head), scratch_[thread]);
      copy_keys(head_at(head));
    });
    const int tiles = head_at(0).tiles();
    device_.pool().for_each(op.heads * tiles, [&](int index, int thread) {
      const int head = index / tiles;
      attend_tile(head_at(head), index % tiles, sinks == nullptr ? -INFINITY : sinks[head], scratch_[thread],
                  out + start);
    });
  }
}

std::byte* SparseAttention::copied_block(const SparseHead& head, int index) const {
  return copies_.data() + head.head * sizes_.copy_bytes + index * cache_.block_bytes(head.head_dim());
}

void SparseAttention::copy_keys(const SparseHead& head) const {
  const std::vector<int>& columns = masks_[head.head].columns();
  const auto count = static_cast<int>(columns.size());
  std::fill(copied_block(head, 0), copied_block(head, 1 + ceil_div(count, kBlockSize)), std::byte{0});
  const auto copy = [&](int position, int place) {
    cache_.copy_token(head.head_dim(), head.block(position), position % kBlockSize,
                      copied_block(head, place / kBlockSize), place % kBlockSize);
  };
  const int end = head.positions.end;
  for (int place = 0; place < end % kBlockSize; ++place) copy(end - end % kBlockSize + place, place);
  for (int index = 0; index < count; ++index) copy(columns[index], kBlockSize + index);
}

void SparseAttention::attend_tile(const SparseHead& head, int tile, float sink, float* scratch, float* out) {
  const SparseMask& mask = masks_[head.head];
  const Range own = head.tile(tile);
  TileSoftmax softmax(head, own, scratch);
  int kept = own.size();
  for (int key = own.begin; key < own.end; key += kBlockSize) {
    softmax.add(key + kBlockSize <= own.end ? head.block(key) : copied_block(head, 0));
  }
  for (const int distance : mask.distances(tile)) {
    if (distance * kBlockSize > own.begin) break;
    softmax.add(head.block(own.begin - distance * kBlockSize));
    kept += kBlockSize;
  }
  const std::vector<int>& columns = mask.columns();
  const auto earlier = static_cast<int>(std::ranges::lower_bound(columns, own.begin) - columns.begin());
  for (int first = 0; first < earlier; first += kBlockSize) {
    KeyBits seen = 0;
    for (int index = first; index < std::min(first + kBlockSize, earlier); ++index) {
      if (!mask.covers(own.begin / kBlockSize - columns[index] / kBlockSize)) seen |= 1 << (index - first);
    }
    if (seen != 0) softmax.add(copied_block(head, 1 + first / kBlockSize), ~seen);
    kept += std::popcount(seen);
  }
  softmax.store(sink, out);
  kept_keys_ += kept;
  causal_keys_ += own.end;
}

}  // namespace octavo::cpu
