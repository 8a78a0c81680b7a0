#include "cuda/attention/sparse/spans.h"

#include <algorithm>
#include <numeric>

#include "common/program.h"

namespace octavo::cuda::attention {
namespace {

std::vector<OctavoAttention> sparse_ops(const OctavoProgram& program) {
  std::vector<OctavoAttention> ops;
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind == OCTAVO_OP_ATTENTION && op->attention.patterns != nullptr) ops.push_back(op->attention);
  }
  return ops;
}

// By the keys that their patterns ask for.
std::vector<int32_t> order_heads(const OctavoAttention& op) {
  std::vector<int32_t> heads(op.heads);
  std::iota(heads.begin(), heads.end(), 0);
  std::ranges::stable_sort(heads, std::greater(), [&](int32_t head) {
    const OctavoPattern& pattern = op.patterns[head];
    return pattern.kind == OCTAVO_BLOCK_SPARSE ? int64_t{pattern.blocks} * OCTAVO_POOLED_KEYS
                                               : int64_t{pattern.columns} + pattern.diagonals;
  });
  return heads;
}

// The most that any layer or head has.
struct Extents {
  size_t heads = 0, width = 0, columns = 0, blocks = 0;
  bool has_blocks = false;

  explicit Extents(const OctavoProgram& program) {
    for (const OctavoAttention& op : sparse_ops(program)) {
      heads = std::max<size_t>(heads, op.heads);
      width = std::max<size_t>(width, padded_width(program.cache_groups[op.cache.group].head_dim));
      for (const OctavoPattern& pattern : std::span(op.patterns, op.heads)) {
        columns = std::max<size_t>(columns, std::max(pattern.columns, OCTAVO_KEPT_COLUMNS));
        if (pattern.kind != OCTAVO_BLOCK_SPARSE) continue;
        has_blocks = true;
        blocks = std::max<size_t>(blocks, pattern.blocks);
      }
    }
  }
};

// Lays the index out in `memory`, which may be null, and returns its size.
size_t lay_out(const OctavoProgram& program, std::byte* memory, SparseIndex& index) {
  const Extents most(program);
  if (most.heads == 0) return 0;
  const size_t positions = round_up(program.limits.positions, OCTAVO_SPARSE_TILE);
  const size_t tiles = ceil_div(program.limits.tokens, OCTAVO_SPARSE_TILE), pooled = positions / OCTAVO_POOLED_KEYS;
  const size_t columns = std::min(round_up(most.columns, OCTAVO_SPARSE_TILE), positions);
  const size_t distances = positions / kBlockKeys + 1;

  size_t used = 0;
  const auto place = [&]<typename T>(T*& array, size_t count) {
    array = memory == nullptr ? nullptr : reinterpret_cast<T*>(memory + used);
    used += round_up(count * sizeof(T), 256);
  };
  const auto place_per_head = [&](auto& arrays, size_t count) {
    arrays.stride = count;
    place(arrays.data, most.heads * count);
  };
  uint16_t* pooled_queries = nullptr;
  place(index.tally, 2);
  place(index.head_counts, most.heads);
  place(pooled_queries, tiles * most.heads * most.width);
  index.pooled_queries = pooled_queries;
  place_per_head(index.scores, std::max(2 * positions, most.has_blocks ? tiles * pooled : 0));
  place_per_head(index.masses, size_t{kEstimateParts} * OCTAVO_SPARSE_PROBES);
  place_per_head(index.distances, std::max(distances, tiles * kPooledBlocks * std::min(most.blocks, pooled)));
  place_per_head(index.is_covered, distances);
  place_per_head(index.columns, columns);
  place_per_head(index.copies, columns / kBlockKeys * 2 *
                                   block_bytes(static_cast<int>(most.width), program.cache_packing == OCTAVO_FP8));
  place_per_head(index.tile_counts, tiles);
  place_per_head(index.hidden, tiles * columns / 32);
  return used;
}

}  // namespace

uint64_t SparseSpans::workspace_bytes(const OctavoProgram& program) {
  SparseIndex index = {};
  return lay_out(program, nullptr, index);
}

SparseSpans::SparseSpans(const OctavoProgram& program) {
  for (const OctavoAttention& op : sparse_ops(program)) {
    Patterns& patterns = patterns_[op.out] = {upload(op.patterns, op.heads), upload(order_heads(op).data(), op.heads)};
    for (const OctavoPattern& pattern : std::span(op.patterns, op.heads)) {
      patterns.estimates.lines |= pattern.kind == OCTAVO_VERTICAL_SLASH || pattern.kind == OCTAVO_BY_MASS;
      patterns.estimates.blocks |= pattern.kind == OCTAVO_BLOCK_SPARSE;
    }
  }
  if (patterns_.empty()) return;
  memory_ = allocate_zeros<std::byte>(workspace_bytes(program));
  lay_out(program, memory_.get(), index_);
}

void SparseSpans::plan(std::span<const OctavoSpan> spans) {
  spans_.clear();
  for (int row = 0; const OctavoSpan& span : spans) {
    if (span.is_sparse != 0) spans_.push_back({span.slot, row, span.length - span.token_count, span.length});
    row += span.token_count;
  }
}

void SparseSpans::attend(const Queue& queue, const OctavoAttention& op, const Problem& problem) const {
  const Patterns& patterns = patterns_.at(op.out);
  for (const auto& [slot, first_row, begin, end] : spans_) {
    const Divisor by_tiles(ceil_div(end - begin, OCTAVO_SPARSE_TILE));
    SparseProblem sparse = {problem, index_, problem.layer.by_group, by_tiles, slot, first_row, begin, end};
    sparse.layer.by_group = Divisor(1);
    sparse.index.patterns = patterns.heads.get();
    sparse.index.costliest_first = patterns.costliest_first.get();
    launch_estimate(queue, sparse, patterns.estimates);
    launch_select(queue, sparse);
    queue.gpu.is_hopper() ? launch_prefill_sm90(queue, sparse) : launch_prefill_portable(queue, sparse);
  }
}

void SparseSpans::report(cudaStream_t stream, uint64_t* tally) const {
  if (patterns_.empty()) return;
  check(cudaMemcpyAsync(tally, index_.tally, 2 * sizeof *tally, cudaMemcpyDeviceToHost, stream), "count the kept keys");
}

}  // namespace octavo::cuda::attention
