#include "cpu/attention.h"

#include <algorithm>
#include <cmath>

namespace octavo::cpu {
namespace {

constexpr int kSegmentSize = 256;
constexpr int kBlockSize = KvCache::kBlockSize;
constexpr int kSegmentBlocks = kSegmentSize / kBlockSize;
// How many queries share a pass over the keys and values, unless one token alone has more.
constexpr int kTaskQueries = 96;
constexpr size_t kSharedFloats = size_t{4} << 20;

// A query's result over some segments: its weighted values, padded to whole panels, and then a SoftmaxScale.
size_t result_size(int head_dim) { return round_up(head_dim, kPanelWidth) + kStripWidth; }

size_t scratch_size(const KvCache& cache, const OctavoProgram& program) {
  size_t size = 0;
  for (int index = 0; index < program.op_count; ++index) {
    if (program.ops[index]->kind != OCTAVO_OP_ATTENTION) continue;
    const OctavoAttention& op = program.ops[index]->attention;
    const OctavoCacheGroup& shape = cache.shape(op.cache);
    size = std::max(size, 3 * result_size(shape.head_dim) * std::max(kTaskQueries, op.heads / shape.kv_heads));
  }
  return size;
}

// Where a segment's keys and values are, as the product kernel takes them.
struct SegmentStrips {
  const std::byte* keys[kSegmentBlocks];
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
        group_(op.heads / cache_.shape(op.cache).kv_heads),
        count_(task.row_count * group_),
        stride_(result_size(head_dim_)),
        queries_(attention.scratch_[thread]),
        totals_(queries_ + results_size()) {}

  // The floats that one segment's results take, and a place for them.
  size_t results_size() const { return count_ * stride_; }
  float* own_results() const { return totals_ + results_size(); }

  void load(const float* in) const {
    for (int query = 0; query < count_; ++query) {
      kernels_.scale_by(in + offset_in_value(query), op_.scale, head_dim_, queries_ + query * stride_);
    }
  }

  void attend(int segment, float* results) const {
    const SegmentStrips strips = locate(segment);
    int query = first_to_see(segment);
    for (int tiles = ceil_div(count_ - query, kTileRows); tiles > 0; --tiles) {
      const int rows = ceil_div(count_ - query, tiles);
      attend_tile(segment, strips, query, rows, results + query * stride_);
      query += rows;
    }
  }

  void fold(int segment, const float* results) const {
    if (segment == 0) {
      std::copy_n(results, results_size(), totals_);
      return;
    }
    for (int query = first_to_see(segment); query < count_; ++query) {
      float* const total = totals_ + query * stride_;
      const float* const result = results + query * stride_;
      const SoftmaxScale left = scale_of(total), right = scale_of(result);
      const float max = std::max(left.max, right.max);
      const float left_weight = std::exp(left.max - max), right_weight = std::exp(right.max - max);
      kernels_.blend(total, left_weight, result, right_weight, head_dim_, total);
      set_scale(total, {max, left.sum * left_weight + right.sum * right_weight});
    }
  }

  void store(float* out) const {
    for (int query = 0; query < count_; ++query) {
      const float* const total = totals_ + query * stride_;
      kernels_.scale_by(total, 1 / scale_of(total).sum, head_dim_, out + offset_in_value(query));
    }
  }

 private:
  size_t offset_in_value(int query) const {
    const size_t row = task_.first_row + query / group_;
    return (row * op_.heads + task_.kv_head * group_ + query % group_) * head_dim_;
  }
  int first_to_see(int segment) const { return std::max(segment * kSegmentSize - first_.position, 0) * group_; }
  int keys_seen(int query, int segment) const {
    return std::min(first_.position + query / group_ + 1 - segment * kSegmentSize, kSegmentSize);
  }
  SoftmaxScale scale_of(const float* result) const { return {result[stride_ - 2], result[stride_ - 1]}; }
  void set_scale(float* result, SoftmaxScale scale) const {
    result[stride_ - 2] = scale.max;
    result[stride_ - 1] = scale.sum;
  }

  // Panels that are not full repeat their last strip.
  SegmentStrips locate(int segment) const {
    SegmentStrips strips;
    const int blocks = ceil_div(keys_seen(count_ - 1, segment), kBlockSize);
    const int value_strips = ceil_div(head_dim_, kStripWidth);
    for (int block = 0; block < blocks; ++block) {
      const int position = segment * kSegmentSize + block * kBlockSize;
      strips.keys[block] = cache_.block(*first_.pages, op_.cache, task_.kv_head, position);
      for (int s = 0; s < round_up(value_strips, kPanelStrips); ++s) {
        strips.values[s / kPanelStrips][block * kPanelStrips + s % kPanelStrips] =
            strips.keys[block] + cache_.value_offset(head_dim_, std::min(s, value_strips - 1));
      }
    }
    std::fill(strips.keys + blocks, strips.keys + kSegmentBlocks, strips.keys[blocks - 1]);
    return strips;
  }

  void attend_tile(int segment, const SegmentStrips& strips, int first_query, int rows, float* results) const {
    alignas(64) float weights[kTileRows][kSegmentSize];
    const int fewest = keys_seen(first_query, segment), most = keys_seen(first_query + rows - 1, segment);
    for (int key = 0; key < most; key += kPanelWidth) {
      kernels_.multiply[cache_.dtype()]({
          .rows = rows,
          .depth = head_dim_,
          .left = queries_ + first_query * stride_,
          .left_stride = stride_,
          .strips = strips.keys + key / kBlockSize,
          .strip_count = std::min(kPanelStrips, ceil_div(most - key, kBlockSize)),
          .run_depth = head_dim_,
          .out = weights[0] + key,
          .out_stride = kSegmentSize,
          .upcoming = strips.keys[0],
      });
    }
    for (int row = 0; row < rows; ++row) {
      set_scale(results + row * stride_, kernels_.exponentiate(weights[row], keys_seen(first_query + row, segment)));
    }

    // A query never multiplies a value that it does not see, not even by zero: that value may be infinite.
    const int common = fewest == most ? most : fewest / kBlockSize * kBlockSize;
    add_values(strips, weights[0], rows, 0, common, results);
    for (int row = 0; common < most && row < rows; ++row) {
      add_values(strips, weights[row], 1, common, keys_seen(first_query + row, segment), results + row * stride_);
    }
  }

  void add_values(const SegmentStrips& strips, const float* weights, int rows, int begin, int end,
                  float* results) const {
    for (int column = 0; column < head_dim_; column += kPanelWidth) {
      kernels_.multiply[cache_.dtype()]({
          .rows = rows,
          .depth = end - begin,
          .left = weights + begin,
          .left_stride = kSegmentSize,
          .strips = strips.values[column / kPanelWidth] + begin / kBlockSize * kPanelStrips,
          .strip_count = std::min(kPanelStrips, ceil_div(head_dim_ - column, kStripWidth)),
          .run_depth = kBlockSize,
          .start = begin == 0 ? kZeroRow : results + column,
          .start_stride = begin == 0 ? 0 : stride_,
          .out = results + column,
          .out_stride = stride_,
          .upcoming = strips.keys[0],
      });
    }
  }

  const Kernels& kernels_;
  const KvCache& cache_;
  const OctavoAttention& op_;
  const Task& task_;
  const Batch::Row& first_;
  int head_dim_;
  int group_;  // Query heads for each KV head.
  int count_;
  size_t stride_;
  float* queries_;
  float* totals_;
};

Attention::Attention(Device& device, const KvCache& cache, const OctavoProgram& program)
    : device_(device),
      cache_(cache),
      scratch_(device.pool().size(), scratch_size(cache, program)),
      shared_results_(kSharedFloats * sizeof(float), "attention") {}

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
        const int segments = batch.rows[end - 1].position / kSegmentSize + 1;
        tasks_.push_back({end - rows, rows, head, segments, shared_floats});
        const size_t results = static_cast<size_t>(segments) * rows * group;
        shared_floats += results * result_size(shape.head_dim);
        work += results;
        most_work = std::max(most_work, segments > 1 ? results : 0);
      }
    }
  }

  pieces_.clear();
  const size_t threads = device_.pool().size();
  if (threads == 1 || 4 * threads * most_work <= work || shared_floats > kSharedFloats) return;
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    for (int segment = 0; segment < tasks_[task].segments; ++segment) pieces_.push_back({task, segment});
  }
}

void Attention::run(const OctavoAttention& op, const Batch& batch, const float* in, float* out) {
  plan(op, batch);
  const auto shared = [&](const Task& task, const Queries& queries, int segment) {
    return shared_results_.data<float>() + task.shared_offset + segment * queries.results_size();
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
    for (int segment = 0; segment < task.segments; ++segment) {
      float* const results = attended ? shared(task, queries, segment) : queries.own_results();
      if (!attended) queries.attend(segment, results);
      queries.fold(segment, results);
    }
    queries.store(out);
  });
}

}  // namespace octavo::cpu
