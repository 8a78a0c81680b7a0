#include "cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/program.h"

namespace octavo::cpu {
namespace {

constexpr int kSegmentSize = 256;
constexpr int kBlockSize = KvCache::kBlockSize;
constexpr int kSegmentBlocks = kSegmentSize / kBlockSize;
// A tile's scores for a segment, with room for a panel that starts at its last block.
constexpr int kWeightStride = kSegmentSize + kPanelWidth;
// How many queries share a pass over the keys and values, unless one token alone has more.
constexpr int kTaskQueries = 96;
constexpr size_t kSharedFloats = size_t{4} << 20;

// A query's result over some segments: its weighted values, padded to whole panels, and then a SoftmaxScale.
size_t result_size(int head_dim) { return round_up(head_dim, kPanelWidth) + kStripWidth; }

size_t scratch_size(const OctavoProgram& program) {
  size_t size = 0;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_ATTENTION) continue;
    const OctavoCacheGroup& shape = program.cache_groups[op->attention.cache.group];
    size =
        std::max(size, 3 * result_size(shape.head_dim) * std::max(kTaskQueries, op->attention.heads / shape.kv_heads));
  }
  return size;
}

int first_seen(int position, int window) { return window > 0 ? std::max(position + 1 - window, 0) : 0; }

// Where a segment's keys and values are, as the product kernel takes them.
struct SegmentStrips {
  const std::byte* keys[kSegmentBlocks + kPanelStrips - 1];
  const std::byte* values[KvCache::kMaxHeadDim / kPanelWidth][kSegmentBlocks * kPanelStrips];
};

// The keys that a query sees in a segment: some whole blocks, and perhaps part of one before and after them.
struct SeenKeys {
  Range all;

  Range whole() const {
    const int begin = round_up(all.begin, kBlockSize);
    return {begin, std::max(all.end / kBlockSize * kBlockSize, begin)};
  }
  Range before() const { return {all.begin, std::min(whole().begin, all.end)}; }
  Range after() const { return {std::min(whole().end, all.end), all.end}; }
};

// Some queries' scores for a segment, which become their weights.
struct Tile {
  const SegmentStrips& strips;
  float* results;
  int rows;
  SeenKeys seen[kMostTileRows];
  alignas(64) float weights[kMostTileRows][kWeightStride];

  Tile(const SegmentStrips& segment, float* out, int count) : strips(segment), results(out), rows(count) {}
};

}  // namespace

// A task in the hands of one thread. Its queries are ordered by token and then by head.
class Attention::Queries {
 public:
  Queries(const Attention& attention, const OctavoAttention& op, const Batch& batch, const Task& task, int thread)
      : kernels_(attention.device_.kernels()),
        cache_(attention.cache_),
        op_(op),
        task_(task),
        rows_(std::span(batch.rows).subspan(task.first_row, task.row_count)),
        head_dim_(cache_.shape(op.cache).head_dim),
        window_(cache_.shape(op.cache).window),
        group_(op.heads / cache_.shape(op.cache).kv_heads),
        paired_(cache_.takes_pairs(kernels_, op.cache)),
        count_(task.row_count * group_),
        stride_(result_size(head_dim_)),
        queries_(attention.scratch_[thread]),
        totals_(queries_ + results_size()) {}

  // The floats that one segment's results take, and a place for them.
  size_t results_size() const { return count_ * stride_; }
  float* own_results() const { return totals_ + results_size(); }

  void load(const float* in) const {
    const float scale = op_.scale * cache_.key_unit(op_.cache);
    for (int query = 0; query < count_; ++query) {
      float* const scaled = queries_ + query * stride_;
      kernels_.scale_by(in + offset_in_value(query), scale, head_dim_, scaled);
      if (paired_) kernels_.pairs.round(scaled, head_dim_, scaled);
    }
  }

  void attend(int segment, float* results) const {
    const Range queries = queries_seeing(segment);
    const SegmentStrips strips = locate(segment, queries);
    const int tiles = ceil_div(queries.size(), paired_ ? kernels_.pairs.blocking.tile_rows : kTileRows);
    for (int index = 0; index < tiles; ++index) {
      const Range tile = part_of(queries, tiles, index);
      attend_tile(segment, strips, tile, results + tile.begin * stride_);
    }
  }

  void fold(int segment, const float* results) const {
    const Range queries = queries_seeing(segment);
    for (int query = queries.begin; query < queries.end; ++query) {
      float* const total = totals_ + query * stride_;
      const float* const result = results + query * stride_;
      if (first_seen(position(query), window_) / kSegmentSize == segment) {
        std::copy_n(result, stride_, total);
        continue;
      }
      const SoftmaxScale left = scale_of(total), right = scale_of(result);
      const float max = std::max(left.max, right.max);
      const float left_weight = std::exp(left.max - max), right_weight = std::exp(right.max - max);
      kernels_.blend(total, left_weight, result, right_weight, head_dim_, total);
      set_scale(total, {max, left.sum * left_weight + right.sum * right_weight});
    }
  }

  void store(const float* sinks, float* out) const {
    for (int query = 0; query < count_; ++query) {
      const float* const total = totals_ + query * stride_;
      const SoftmaxScale scale = scale_of(total);
      const float sink = sinks ? std::exp(sinks[head(query)] - scale.max) : 0;
      kernels_.scale_by(total, cache_.value_unit(op_.cache) / (scale.sum + sink), head_dim_,
                        out + offset_in_value(query));
    }
  }

 private:
  int head(int query) const { return task_.kv_head * group_ + query % group_; }
  int position(int query) const { return rows_[query / group_].position; }
  size_t offset_in_value(int query) const {
    const size_t row = task_.first_row + query / group_;
    return (row * op_.heads + head(query)) * head_dim_;
  }
  Range queries_seeing(int segment) const {
    const int start = segment * kSegmentSize;
    const auto queries_while = [&](const auto& holds) {
      return static_cast<int>(std::ranges::partition_point(rows_, holds) - rows_.begin()) * group_;
    };
    return {
        queries_while([&](const Batch::Row& row) { return row.last_seen < start; }),
        queries_while([&](const Batch::Row& row) { return first_seen(row.position, window_) < start + kSegmentSize; })};
  }
  // Counted from the segment's start. Neither end falls from one query to the next.
  Range keys_seen(int query, int segment) const {
    const int start = segment * kSegmentSize;
    const Batch::Row& row = rows_[query / group_];
    return {std::max(first_seen(row.position, window_) - start, 0), std::min(row.last_seen + 1 - start, kSegmentSize)};
  }
  SoftmaxScale scale_of(const float* result) const { return {result[stride_ - 2], result[stride_ - 1]}; }
  void set_scale(float* result, SoftmaxScale scale) const {
    result[stride_ - 2] = scale.max;
    result[stride_ - 1] = scale.sum;
  }

  // Only the blocks that the queries see are looked up. Panels that are not full repeat their last strip.
  SegmentStrips locate(int segment, Range queries) const {
    SegmentStrips strips;
    const int blocks = ceil_div(keys_seen(queries.end - 1, segment).end, kBlockSize);
    const int value_strips = ceil_div(head_dim_, kStripWidth);
    for (int block = keys_seen(queries.begin, segment).begin / kBlockSize; block < blocks; ++block) {
      const int position = segment * kSegmentSize + block * kBlockSize;
      strips.keys[block] = cache_.block(*rows_[0].pages, op_.cache, task_.kv_head, position);
      for (int s = 0; s < round_up(value_strips, kPanelStrips); ++s) {
        strips.values[s / kPanelStrips][block * kPanelStrips + s % kPanelStrips] =
            strips.keys[block] + cache_.value_offset(head_dim_, std::min(s, value_strips - 1));
      }
    }
    std::fill_n(strips.keys + blocks, kPanelStrips - 1, strips.keys[blocks - 1]);
    return strips;
  }

  void attend_tile(int segment, const SegmentStrips& strips, Range queries, float* results) const {
    Tile tile(strips, results, queries.size());
    for (int row = 0; row < tile.rows; ++row) tile.seen[row] = {keys_seen(queries.begin + row, segment)};
    score(tile, queries);
    for (int row = 0; row < tile.rows; ++row) {
      const Range seen = tile.seen[row].all;
      float* const scores = tile.weights[row] + seen.begin;
      if (op_.softcap > 0) kernels_.soft_cap(scores, seen.size(), op_.softcap);
      std::fill_n(results + row * stride_, stride_, 0.0F);
      set_scale(results + row * stride_, kernels_.exponentiate(scores, seen.size()));
    }

    // A query never multiplies a value that it does not see, not even by zero: that value may be infinite.
    add_partial_blocks(tile, &SeenKeys::before);
    add_whole_blocks(tile);
    add_partial_blocks(tile, &SeenKeys::after);
  }

  void score(Tile& tile, Range queries) const {
    const int end = tile.seen[tile.rows - 1].all.end, depth = paired_ ? head_dim_ / 2 : head_dim_;
    for (int key = keys_begin(tile); key < end; key += kPanelWidth) {
      (paired_ ? kernels_.pairs.multiply : kernels_.multiply[cache_.strip_type()])({
          .rows = tile.rows,
          .depth = depth,
          .left = queries_ + queries.begin * stride_,
          .left_stride = stride_,
          .strips = tile.strips.keys + key / kBlockSize,
          .strip_count = std::min(kPanelStrips, ceil_div(end - key, kBlockSize)),
          .run_depth = depth,
          .out = tile.weights[0] + key,
          .out_stride = kWeightStride,
      });
    }
  }

  static int keys_begin(const Tile& tile) { return tile.seen[0].all.begin / kBlockSize * kBlockSize; }

  // Calls add(product) for each panel of the values of some blocks. The product starts at the block of `key`.
  template <typename Add>
  void for_values(const Tile& tile, Range rows, int key, const Add& add) const {
    for (int column = 0; column < head_dim_; column += kPanelWidth) {
      float* const results = tile.results + rows.begin * stride_ + column;
      add(Product{
          .rows = rows.size(),
          .left = tile.weights[rows.begin] + key / kBlockSize * kBlockSize,
          .left_stride = kWeightStride,
          .strips = tile.strips.values[column / kPanelWidth] + key / kBlockSize * kPanelStrips,
          .strip_count = std::min(kPanelStrips, ceil_div(head_dim_ - column, kStripWidth)),
          .run_depth = kBlockSize,
          .start = results,
          .start_stride = stride_,
          .out = results,
          .out_stride = stride_,
      });
    }
  }

  // Always in F32, since pairs could reach past the keys that are seen. A token's queries go together.
  void add_partial_blocks(const Tile& tile, Range (SeenKeys::*part)() const) const {
    for (Range rows = {0, 0}; rows.end < tile.rows; rows.begin = rows.end) {
      const Range keys = (tile.seen[rows.begin].*part)();
      while (rows.end < tile.rows && (tile.seen[rows.end].*part)() == keys) ++rows.end;
      if (keys.size() == 0) continue;
      const int first = keys.begin % kBlockSize;
      for_values(tile, rows, keys.begin, [&](Product product) {
        product.depth = first + keys.size();
        // A window may start in the middle of a block, where the fast kernel cannot.
        if (first > 0) return kernels_.add_steps[cache_.strip_type()](product, first, product.depth);
        kernels_.multiply[cache_.strip_type()](product);
      });
    }
  }

  // Goes through the keys in stretches, each with all the rows that see the whole of it.
  void add_whole_blocks(Tile& tile) const {
    for (int row = 0; paired_ && row < tile.rows; ++row) {
      const Range keys = tile.seen[row].whole();
      kernels_.pairs.round(tile.weights[row] + keys.begin, keys.size(), tile.weights[row] + keys.begin / 2);
    }
    Range rows = {0, 0};
    for (Range keys = {0, 0};; keys.begin = keys.end) {
      while (rows.end < tile.rows && tile.seen[rows.end].whole().begin <= keys.begin) ++rows.end;
      while (rows.begin < rows.end && tile.seen[rows.begin].whole().end <= keys.begin) ++rows.begin;
      if (rows.begin == tile.rows) return;
      keys.end = rows.end < tile.rows ? tile.seen[rows.end].whole().begin : kSegmentSize;
      if (rows.size() == 0) continue;
      keys.end = std::min(keys.end, tile.seen[rows.begin].whole().end);
      for_values(tile, rows, keys.begin, [&](Product product) {
        product.depth = keys.size();
        if (!paired_) return kernels_.multiply[cache_.strip_type()](product);
        product.left = tile.weights[rows.begin] + keys.begin / 2;
        product.depth /= 2;
        product.run_depth /= 2;
        kernels_.pairs.multiply(product);
      });
    }
  }

  const Kernels& kernels_;
  const KvCache& cache_;
  const OctavoAttention& op_;
  const Task& task_;
  std::span<const Batch::Row> rows_;
  int head_dim_;
  int window_;
  int group_;    // Query heads for each KV head.
  bool paired_;  // Queries and weights are rounded to BF16, in place.
  int count_;
  size_t stride_;
  float* queries_;
  float* totals_;
};

Attention::Attention(Device& device, const KvCache& cache, const OctavoProgram& program)
    : device_(device),
      cache_(cache),
      scratch_(device.pool().size(), scratch_size(program)),
      shared_results_(kSharedFloats * sizeof(float), "attention") {}

size_t Attention::workspace_bytes(const OctavoProgram& program, int threads) {
  return PerThread<float>::bytes(threads, scratch_size(program)) + kSharedFloats * sizeof(float);
}

void Attention::plan(const OctavoAttention& op, const Batch& batch) {
  const OctavoCacheGroup& shape = cache_.shape(op.cache);
  const int group = op.heads / shape.kv_heads;
  const int task_rows = std::max(kTaskQueries / group, 1);
  size_t shared_floats = 0, work = 0, most_work = 0;
  tasks_.clear();
  for (const Batch::Span& span : batch.spans) {
    if (span.is_sparse && op.patterns != nullptr) continue;
    for (int head = 0; head < shape.kv_heads; ++head) {
      // Last tokens first, since they take longest.
      for (int end = span.first_row + span.row_count; end > span.first_row; end -= task_rows) {
        const int rows = std::min(task_rows, end - span.first_row);
        const Range segments = {first_seen(batch.rows[end - rows].position, shape.window) / kSegmentSize,
                                batch.rows[end - 1].last_seen / kSegmentSize + 1};
        tasks_.push_back({end - rows, rows, head, segments, shared_floats});
        const size_t results = static_cast<size_t>(segments.size()) * rows * group;
        shared_floats += results * result_size(shape.head_dim);
        work += results;
        most_work = std::max(most_work, segments.size() > 1 ? results : 0);
      }
    }
  }

  pieces_.clear();
  const size_t threads = device_.pool().size();
  if (threads == 1 || 4 * threads * most_work <= work || shared_floats > kSharedFloats) return;
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    const Range segments = tasks_[task].segments;
    for (int segment = segments.begin; segment < segments.end; ++segment) pieces_.push_back({task, segment});
  }
}

void Attention::run(const OctavoAttention& op, const Batch& batch, const float* sinks, const float* in, float* out) {
  plan(op, batch);
  const auto shared = [&](const Task& task, const Queries& queries, int segment) {
    return shared_results_.data<float>() + task.shared_offset +
           (segment - task.segments.begin) * queries.results_size();
  };
  device_.pool().for_each(static_cast<int>(pieces_.size()), [&](int index, int thread) {
    const auto [task, segment] = pieces_[index];
    const Queries queries(*this, op, batch, tasks_[task], thread);
    queries.load(in);
    queries.attend(segment, shared(tasks_[task], queries, segment));
  });
  device_.pool().for_each(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const Task& task = tasks_[index];
    const Queries queries(*this, op, batch, task, thread);
    const bool attended = !pieces_.empty();
    if (!attended) queries.load(in);
    for (int segment = task.segments.begin; segment < task.segments.end; ++segment) {
      float* const results = attended ? shared(task, queries, segment) : queries.own_results();
      if (!attended) queries.attend(segment, results);
      queries.fold(segment, results);
    }
    queries.store(sinks, out);
  });
}

}  // namespace octavo::cpu
