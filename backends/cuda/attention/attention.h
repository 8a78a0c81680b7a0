// The two ops that use the KV cache.

#pragma once

#include <octavo/backend.h>

#include <compare>
#include <cstdint>
#include <memory>

#include "cuda/batch.h"
#include "cuda/cache/layout.h"
#include "cuda/support/queue.h"

namespace octavo::cuda {

// Which of attention's kernels a step launches.
struct AttentionPlan {
  bool decode = false;   // Some spans are short.
  bool prefill = false;  // Some are long.
  bool fused = false;    // `rope_store_and_attend` is one kernel.

  auto operator<=>(const AttentionPlan&) const = default;
};

// What every launch of a step is given.
struct AttentionStep {
  AttentionPlan plan;
  Batch batch;
  int rows;  // Token rows, padding included. Padding rows of the outputs are left as they were.
};

// An op with its values and weights as device addresses; an absent weight is null.
struct RopeStoreCall {
  OctavoRopeStore op;
  const void* in;
  void* out;
  const void* query_norm;
  const void* key_norm;
  const float* frequencies;
  int frequency_count;
};

struct AttentionCall {
  OctavoAttention op;
  const void* in;
  void* out;
  const float* sinks;
};

class Attention {
 public:
  // Kernels copy 16 tokens at a time, so larger pages are no faster; they only waste memory and shorten prefix hits.
  static constexpr int kDefaultPageSize = 16;

  // Throws OCTAVO_UNSUPPORTED, naming the shape or page size that it cannot run.
  static PageShape page_shape(const OctavoProgram& program);
  static uint64_t workspace_bytes(const OctavoProgram& program, const Gpu& gpu);

  // Takes the workspace. The Hopper kernels are used if `gpu.is_hopper()`.
  Attention(const OctavoProgram& program, const Gpu& gpu);
  ~Attention();

  void use_cache(const CacheLayout& cache);

  // Once for each step, before its launches and outside any capture. It may queue a copy of the step's work lists,
  // and does not wait. At most one earlier step may be in flight.
  AttentionPlan plan(const Queue& queue, const OctavoStep& step);

  // These can be captured. The Batch must be complete before their kernels start.
  void rope_store(const Queue& queue, const AttentionStep& step, const RopeStoreCall& call) const;
  void attend(const Queue& queue, const AttentionStep& step, const AttentionCall& call) const;
  // For neighbouring ops on one cache layer when only the second reads `store.out`, which may be left unwritten.
  void rope_store_and_attend(const Queue& queue, const AttentionStep& step, const RopeStoreCall& store,
                             const AttentionCall& call) const;

  // Queues a copy of OctavoAnswers' two counts of keys to pinned memory, unless they are always 0.
  void report_sparse(const Queue& queue, uint64_t* tally) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo::cuda
