#include "cpu/attention.h"

#include <algorithm>
#include <cmath>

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

}  // namespace

// A task in the hands of one thread. Its queries are ordered by token and then by head.
class Attention::Queries {
 public:
  Queries(const Attention& attention, const OctavoAttention& op, const Batch& batch, const Task& task, int thread)
      : kernels_(attention.device_.kernels()),
        cache_(attention.cache_),
        op_(op),
        task_(task),
        first_(batch.rows[task.first_row]),
        head_dim_(cache_.shape(op.cache).head_dim),
        window_(cache_.shape(op.cache).window),
        group_(op.heads / cache_.shape(op.cache).kv_heads),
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
      kernels_.scale_by(in + offset_in_value(query), scale, head_dim_, queries_ + query * stride_);
    }
  }

  void attend(int segment, float* results) const {
    const Range queries = queries_seeing(segment);
    const SegmentStrips strips = locate(segment, queries);
    const int tiles = ceil_div(queries.size(), kTileRows);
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
  int position(int query) const { return first_.position + query / group_; }
  size_t offset_in_value(int query) const {
    const size_t row = task_.first_row + query / group_;
    return (row * op_.heads + head(query)) * head_dim_;
  }
  Range queries_seeing(int segment) const {
    const int64_t start = segment * kSegmentSize - first_.position;
    const int64_t end = window_ > 0 ? start + kSegmentSize - 1 + window_ : task_.row_count;
    const auto first_query = [&](int64_t row) {
      return static_cast<int>(std::clamp<int64_t>(row, 0, task_.row_count)) * group_;
    };
    return {first_query(start), first_query(end)};
  }
  // Counted from the segment's start. Neither end falls from one query to the next.
  Range keys_seen(int query, int segment) const {
    const int start = segment * kSegmentSize;
    return {std::max(first_seen(position(query), window_) - start, 0),
            std::min(position(query) + 1 - start, kSegmentSize)};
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
      strips.keys[block] = cache_.block(*first_.pages, op_.cache, task_.kv_head, position);
      for (int s = 0; s < round_up(value_strips, kPanelStrips); ++s) {
        strips.values[s / kPanelStrips][block * kPanelStrips + s % kPanelStrips] =
            strips.keys[block] + cache_.value_offset(head_dim_, std::min(s, value_strips - 1));
      }
    }
    std::fill_n(strips.keys + blocks, kPanelStrips - 1, strips.keys[blocks - 1]);
    return strips;
  }

  void attend_tile(int segment, const SegmentStrips& strips, Range queries, float* results) const {
    alignas(64) float weights[kTileRows][kWeightStride];
    const int rows = queries.size();
    Range seen[kTileRows] = {};
    for (int row = 0; row < rows; ++row) seen[row] = keys_seen(queries.begin + row, segment);
    const Range first = seen[0], last = seen[rows - 1];

    score(strips, queries, {first.begin / kBlockSize * kBlockSize, last.end}, weights[0]);
    for (int row = 0; row < rows; ++row) {
      float* const scores = weights[row] + seen[row].begin;
      if (op_.softcap > 0) kernels_.soft_cap(scores, seen[row].size(), op_.softcap);
      std::fill_n(results + row * stride_, stride_, 0.0F);
      set_scale(results + row * stride_, kernels_.exponentiate(scores, seen[row].size()));
    }

    // A query never multiplies a value that it does not see, not even by zero: that value may be infinite.
    const Range common = {first.begin == last.begin ? last.begin : round_up(last.begin, kBlockSize),
                          first.end == last.end ? first.end : first.end / kBlockSize * kBlockSize};
    const auto add_own = [&](int row, Range keys) {
      add_values(strips, weights[row], 1, keys, results + row * stride_);
    };
    if (common.size() <= 0) {
      for (int row = 0; row < rows; ++row) add_own(row, seen[row]);
      return;
    }
    for (int row = 0; row < rows; ++row) add_own(row, {seen[row].begin, common.begin});
    add_values(strips, weights[0], rows, common, results);
    for (int row = 0; row < rows; ++row) add_own(row, {common.end, seen[row].end});
  }

  void score(const SegmentStrips& strips, Range queries, Range keys, float* scores) const {
    for (int key = keys.begin; key < keys.end; key += kPanelWidth) {
      kernels_.multiply[cache_.strip_type()]({
          .rows = queries.size(),
          .depth = head_dim_,
          .left = queries_ + queries.begin * stride_,
          .left_stride = stride_,
          .strips = strips.keys + key / kBlockSize,
          .strip_count = std::min(kPanelStrips, ceil_div(keys.end - key, kBlockSize)),
          .run_depth = head_dim_,
          .out = scores + key,
          .out_stride = kWeightStride,
          .upcoming = strips.keys[key / kBlockSize],
      });
    }
  }

  // A window may start in the middle of a block, where the fast kernel cannot.
  void add_values(const SegmentStrips& strips, const float* weights, int rows, Range keys, float* results) const {
    if (keys.size() == 0) return;
    const int aligned = std::min(round_up(keys.begin, kBlockSize), keys.end);
    for (int column = 0; column < head_dim_; column += kPanelWidth) {
      Product product = {
          .rows = rows,
          .depth = keys.end - aligned,
          .left = weights,
          .left_stride = kWeightStride,
          .strips = strips.values[column / kPanelWidth],
          .strip_count = std::min(kPanelStrips, ceil_div(head_dim_ - column, kStripWidth)),
          .run_depth = kBlockSize,
          .start = results + column,
          .start_stride = stride_,
          .out = results + column,
          .out_stride = stride_,
          .upcoming = strips.keys[keys.begin / kBlockSize],
      };
      if (keys.begin < aligned) kernels_.add_steps[cache_.strip_type()](product, keys.begin, aligned);
      product.left += aligned;
      product.strips += aligned / kBlockSize * kPanelStrips;
      if (product.depth > 0) kernels_.multiply[cache_.strip_type()](product);
    }
  }

  const Kernels& kernels_;
  const KvCache& cache_;
  const OctavoAttention& op_;
  const Task& task_;
  const Batch::Row& first_;
  int head_dim_;
  int window_;
  int group_;  // Query heads for each KV head.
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
    for (int head = 0; head < shape.kv_heads; ++head) {
      // Last tokens first, since they take longest.
      for (int end = span.first_row + span.row_count; end > span.first_row; end -= task_rows) {
        const int rows = std::min(task_rows, end - span.first_row);
        const Range segments = {first_seen(batch.rows[end - rows].position, shape.window) / kSegmentSize,
                                batch.rows[end - 1].position / kSegmentSize + 1};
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
