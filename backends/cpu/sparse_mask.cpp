#include "cpu/sparse_mask.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

namespace octavo::cpu {
namespace {

using Rows = BlockProducts::Rows;

constexpr int kBlockSize = KvCache::kBlockSize;
constexpr int kTileBlocks = OCTAVO_SPARSE_TILE / kBlockSize;
static_assert(kBlockSize == OCTAVO_SPARSE_KEYS);
// Each has a score for every key.
constexpr int kMostQueries = 16;
constexpr int kFurtherRows = 3;

size_t score_stride(int positions) { return round_up(positions, kPanelWidth) + kPanelWidth; }

// Scores a few queries against all keys before a position.
class Scorer {
 public:
  Scorer(const SparseHead& head, float* scratch)
      : head_(head),
        products_(head.kernels, head.cache, head.op),
        queries_{scratch, BlockProducts::head_stride(head.head_dim())},
        scores_{queries_[kMostQueries], score_stride(head.positions.end)} {}

  // kFurtherRows rows with room for a number for each key.
  Rows further_rows() const { return scores_.from(kMostQueries); }

  // `make(index, out)` writes query `index`, and `take(index, scores)` gets its scores.
  template <typename Make, typename Take>
  void run(int count, int keys, const Make& make, const Take& take) const {
    const int at_once = std::min(products_.tile_rows(), kMostQueries);
    for (int first = 0; first < count; first += at_once) {
      const int rows = std::min(at_once, count - first);
      for (int row = 0; row < rows; ++row) {
        make(first + row, queries_[row]);
        products_.load_query(queries_[row], queries_[row]);
      }
      for (int key = 0; key < keys; key += kPanelWidth) {
        const std::byte* blocks[kPanelStrips];
        const int blocks_here = std::min(kPanelStrips, ceil_div(keys - key, kBlockSize));
        for (int i = 0; i < blocks_here; ++i) blocks[i] = head_.block(key + i * kBlockSize);
        products_.score(queries_, rows, {blocks, blocks + blocks_here}, scores_.from(0, key));
      }
      for (int row = 0; row < rows; ++row) take(first + row, scores_[row]);
    }
  }

 private:
  const SparseHead& head_;
  BlockProducts products_;
  Rows queries_;
  Rows scores_;
};

// Both of these give a score that what is kept must exceed, and may write to `spare`. The scores have no NaN.

float cut_by_count(std::span<const float> scores, int count, float* spare) {
  if (count >= std::ssize(scores)) return -INFINITY;
  std::nth_element(spare, spare + count, std::ranges::copy(scores, spare).out, std::greater());
  return spare[count];
}

float cut_by_loss(std::span<const float> scores, double loss, float* spare) {
  const std::span sorted(spare, std::ranges::copy(scores, spare).out);
  std::ranges::sort(sorted);
  for (const float score : sorted) {
    loss -= score;
    if (loss < 0) return std::nextafter(score, -INFINITY);
  }
  return INFINITY;
}

void replace_nans(std::span<float> scores) {
  std::ranges::replace_if(scores, [](float x) { return std::isnan(x); }, 0.0F);
}

// Both have a score for each position up to the span's end.
void estimate_lines(const SparseHead& head, const Scorer& scorer, std::span<float> columns,
                    std::span<float> diagonals) {
  const int end = head.positions.end, first_probe = end - OCTAVO_SPARSE_PROBES;
  std::ranges::fill(columns, 0.0F);
  std::ranges::fill(diagonals, 0.0F);
  const auto copy_query = [&](int probe, float* out) {
    std::copy_n(head.in + head.offset(first_probe + probe), head.head_dim(), out);
  };
  scorer.run(OCTAVO_SPARSE_PROBES, end, copy_query, [&](int probe, float* weights) {
    const int seen = first_probe + probe + 1;
    if (head.op.softcap > 0) head.kernels.soft_cap(weights, seen, head.op.softcap);
    const float share = 1 / head.kernels.exponentiate(weights, seen).sum;
    const int count = seen - OCTAVO_KEPT_DIAGONALS - OCTAVO_KEPT_COLUMNS;
    if (count <= 0) return;
    // Until they are turned round, the diagonals rise with the keys.
    for (float* const sums : {&columns[OCTAVO_KEPT_COLUMNS], &diagonals[OCTAVO_KEPT_COLUMNS + end - seen]}) {
      head.kernels.blend(sums, 1, weights + OCTAVO_KEPT_COLUMNS, share, count, sums);
    }
  });
  std::ranges::reverse(diagonals);
  replace_nans(columns);
  replace_nans(diagonals);
}

}  // namespace

size_t SparseMask::scratch_size(int positions, int head_dim) {
  return kMostQueries * BlockProducts::head_stride(head_dim) + (kMostQueries + kFurtherRows) * score_stride(positions);
}

void SparseMask::find(const SparseHead& head, float* scratch) {
  const OctavoPattern& pattern = head.op.patterns[head.head];
  columns_.clear();
  is_by_tile_ = pattern.kind == OCTAVO_BLOCK_SPARSE;
  distances_.resize(std::max<size_t>(distances_.size(), head.tiles()));
  for (std::vector<int>& distances : distances_) distances.clear();
  if (is_by_tile_) return find_blocks(head, pattern.blocks, scratch);

  is_covered_.assign(head.positions.end / kBlockSize + 2, 0);
  if (pattern.kind == OCTAVO_A_SHAPE) {
    columns_.resize(std::min(pattern.columns, head.positions.end));
    std::iota(columns_.begin(), columns_.end(), 0);
    for (int diagonal = 0; diagonal < std::min(pattern.diagonals, head.positions.end); ++diagonal)
      keep_diagonal(diagonal);
  } else {
    find_lines(head, pattern, scratch);
  }
  for (int distance = 1; distance < std::ssize(is_covered_); ++distance) {
    if (covers(distance)) distances_[0].push_back(distance);
  }
}

void SparseMask::keep_diagonal(int diagonal) {
  const int nearest = std::max(diagonal / kBlockSize - (kTileBlocks - 1), 0);
  std::fill(is_covered_.begin() + nearest, is_covered_.begin() + ceil_div(diagonal, kBlockSize) + 1, 1);
}

void SparseMask::find_lines(const SparseHead& head, const OctavoPattern& pattern, float* scratch) {
  const Scorer scorer(head, scratch);
  const Rows rows = scorer.further_rows();
  const int end = head.positions.end;
  const std::span<float> columns(rows[0], end), diagonals(rows[1], end);
  estimate_lines(head, scorer, columns, diagonals);

  const auto by_count = [&](std::span<const float> scores, int count, int always) {
    return cut_by_count(scores.subspan(always), std::max(count, always) - always, rows[2]);
  };
  const auto by_mass = [&](std::span<const float> scores) {
    return cut_by_loss(scores, (1.0 - pattern.share) * OCTAVO_SPARSE_PROBES, rows[2]);
  };
  const bool is_by_mass = pattern.kind == OCTAVO_BY_MASS;
  const float column_cut =
      std::max(by_count(columns, pattern.columns, OCTAVO_KEPT_COLUMNS), is_by_mass ? by_mass(columns) : -INFINITY);
  const float diagonal_cut =
      is_by_mass ? by_mass(diagonals) : by_count(diagonals, pattern.diagonals, OCTAVO_KEPT_DIAGONALS);
  for (int index = 0; index < end; ++index) {
    if (index < OCTAVO_KEPT_COLUMNS || columns[index] > column_cut) columns_.push_back(index);
    if (index < OCTAVO_KEPT_DIAGONALS || diagonals[index] > diagonal_cut) keep_diagonal(index);
  }
}

// A query's product with the mean of some keys is the mean of its scores.
void SparseMask::find_blocks(const SparseHead& head, int count, float* scratch) {
  const Scorer scorer(head, scratch);
  const auto pool_queries = [&](int tile, float* out) {
    const Range rows = head.tile(tile);
    std::fill_n(out, head.head_dim(), 0.0F);
    for (int row = rows.begin; row < rows.end; ++row) {
      head.kernels.blend(out, 1, head.in + head.offset(row), 1.0F / static_cast<float>(rows.size()), head.head_dim(),
                         out);
    }
  };
  scorer.run(head.tiles(), head.tile(head.tiles() - 1).begin, pool_queries, [&](int tile, const float* scores) {
    const int begin = head.tile(tile).begin;
    const std::span<float> pooled(scorer.further_rows()[0], begin / OCTAVO_POOLED_KEYS);
    for (float& sum : pooled) {
      sum = std::accumulate(scores, scores + OCTAVO_POOLED_KEYS, 0.0F);
      scores += OCTAVO_POOLED_KEYS;
    }
    replace_nans(pooled);
    const float cut = cut_by_count(pooled, count, scorer.further_rows()[1]);
    for (int distance = 1; distance * kBlockSize <= begin; ++distance) {
      if (pooled[(begin - distance * kBlockSize) / OCTAVO_POOLED_KEYS] > cut) distances_[tile].push_back(distance);
    }
  });
}

}  // namespace octavo::cpu
