#pragma once

#include <octavo/backend.h>

#include <map>
#include <span>
#include <vector>

#include "cuda/attention/sparse/index.h"

namespace octavo::cuda::attention {

// Attends for a step's sparse spans, one after another, and owns the memory of their index.
class SparseSpans {
 public:
  static uint64_t workspace_bytes(const OctavoProgram& program);

  explicit SparseSpans(const OctavoProgram& program);

  void plan(std::span<const OctavoSpan> spans);
  // For an op with patterns, whose dense rows are `problem`'s.
  void attend(const Queue& queue, const OctavoAttention& op, const Problem& problem) const;
  // Queues a copy of SparseIndex::tally to pinned memory, if there are any patterns.
  void report(cudaStream_t stream, uint64_t* tally) const;

 private:
  struct Span {
    int slot, first_row, begin, end;
  };
  struct Patterns {
    DeviceBuffer<OctavoPattern> heads;
    DeviceBuffer<int32_t> costliest_first;
    Estimates estimates;
  };

  std::map<int32_t, Patterns> patterns_;  // By the op's output.
  DeviceBuffer<std::byte> memory_;
  SparseIndex index_ = {};
  std::vector<Span> spans_;
};

}  // namespace octavo::cuda::attention
