#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/batch.h"
#include "cpu/device.h"
#include "cpu/kv_cache.h"
#include "cpu/memory.h"
#include "cpu/range.h"

namespace octavo::cpu {

// Attention over the paged cache. A query sees one stretch of keys, which ends at its row's `last_seen`.
//
// Positions are cut into segments at fixed multiples. A query takes its softmax afresh in each segment that it sees any
// of, and folds the segments' results from left to right. One thread may do all of a query's segments, or many threads
// one each, with the same arithmetic.
class Attention {
 public:
  Attention(Device& device, const KvCache& cache, const OctavoProgram& program);

  static size_t workspace_bytes(const OctavoProgram& program, int threads);

  // Leaves out the rows that patterns apply to. `sinks` may be null.
  void run(const OctavoAttention& op, const Batch& batch, const float* sinks, const float* in, float* out);

 private:
  // The queries that some neighbouring tokens of a span put to one KV head.
  struct Task {
    int first_row, row_count, kv_head;
    Range segments;
    size_t shared_offset;  // Of its segments' results, when threads share it.
  };
  struct Piece {
    int task, segment;
  };
  class Queries;

  // Lists the tasks, and also their pieces if whole tasks would leave threads idle.
  void plan(const OctavoAttention& op, const Batch& batch);

  Device& device_;
  const KvCache& cache_;
  PerThread<float> scratch_;
  Memory shared_results_;
  std::vector<Task> tasks_;
  std::vector<Piece> pieces_;
};

}  // namespace octavo::cpu
