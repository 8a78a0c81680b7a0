#pragma once

#include <octavo/backend.h>

#include "cuda/delta/kernels.h"
#include "cuda/weights.h"

namespace octavo::cuda {

// A program's OctavoDeltaRule ops.
class DeltaRules {
 public:
  // Of one slot's state.
  static uint64_t state_bytes(const OctavoProgram& program);
  static uint64_t workspace_bytes(const OctavoProgram& program);

  explicit DeltaRules(const OctavoProgram& program);

  // Once for each op, which gets the next part of the state.
  delta::Layer add(const OctavoProgram& program, const OctavoDeltaRule& op, const Weights& weights, const void* in,
                   void* out);

  void use_cache(const CacheLayout& cache) { cache_ = cache; }

  // Once for each step, before its launches.
  void plan(const OctavoStep& step);

  // Can be captured, for all steps of one-token spans. Padding rows of the output are left as they were.
  void launch(const Queue& queue, const Batch& batch, int rows, const delta::Layer& layer) const;

 private:
  DeviceBuffer<std::byte> scratch_;
  CacheLayout cache_;
  unsigned state_units_ = 0;
  // Of the step's spans that have several tokens.
  int long_spans_ = 0;
  int long_span_rows_ = 0;
};

}  // namespace octavo::cuda
