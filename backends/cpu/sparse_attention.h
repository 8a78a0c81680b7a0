#pragma once

#include <octavo/backend.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "cpu/batch.h"
#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/sparse_mask.h"

namespace octavo::cpu {

// Attention for sparse spans. One thread finds each head's mask and copies its columns into blocks like the cache's.
// Then one thread takes each tile of each head through its blocks, so no sum depends on the number of threads.
class SparseAttention {
 public:
  SparseAttention(Device& device, const KvCache& cache, const OctavoProgram& program);

  static size_t workspace_bytes(const OctavoProgram& program, int threads);

  // For an op with patterns. It leaves the rows of other spans alone. `sinks` may be null.
  void run(const OctavoAttention& op, const Batch& batch, const float* sinks, const float* in, float* out);

  // As in OctavoAnswers.
  uint64_t kept_keys() const { return kept_keys_; }
  uint64_t causal_keys() const { return causal_keys_; }

 private:
  struct Sizes {
    size_t scratch = 0;  // Floats, for a thread.
    size_t heads = 0;
    size_t copy_bytes = 0;  // For a head.

    explicit Sizes(const OctavoProgram& program);
  };

  // The head's first copied block stands in for the span's last, whose end may hold anything.
  std::byte* copied_block(const SparseHead& head, int index) const;
  void copy_keys(const SparseHead& head) const;
  void attend_tile(const SparseHead& head, int tile, float sink, float* scratch, float* out);

  Device& device_;
  const KvCache& cache_;
  Sizes sizes_;
  PerThread<float> scratch_;
  Memory copies_;
  std::vector<SparseMask> masks_;
  std::atomic<uint64_t> kept_keys_ = 0;
  std::atomic<uint64_t> causal_keys_ = 0;
};

}  // namespace octavo::cpu
