#pragma once

#include <octavo/backend.h>

#include <functional>
#include <vector>

#include "cuda/attention/attention.h"
#include "cuda/delta/delta_rules.h"
#include "cuda/experts/experts.h"
#include "cuda/linear/linears.h"
#include "cuda/rowwise/rowwise.h"
#include "cuda/slots.h"
#include "cuda/weights.h"

namespace octavo::cuda {

// A program's ops as launches, with neighbours fused and addresses resolved, and the arena that they work in.
class Forward {
 public:
  static uint64_t workspace_bytes(const OctavoProgram& program);

  Forward(const Gpu& gpu, const OctavoProgram& program, const Weights& weights, const Slots& slots,
          const Attention& attention, DeltaRules& delta_rules);
  Forward(const Forward&) = delete;

  // Comes between the weights' upload and the first launch.
  void choose_kernels(const Queue& queue) { linears_.check_cublas(queue, products_); }

  // Can be captured.
  void launch(const Queue& queue, RowCounts rows, AttentionPlan plan) const;

  const OctavoValue& value(int32_t index) const { return values_[index]; }
  // Null for OCTAVO_NONE.
  void* address(int32_t index) const { return index == OCTAVO_NONE ? nullptr : arena_.get() + values_[index].offset; }

 private:
  using Launch = std::function<void(const Queue&, const Rows& out, const AttentionStep&)>;

  struct Stage {
    int32_t out;
    Launch launch;
  };

  // Each adds a stage. Those that take `sole_reader`, the next op if no other reads their output, may take it in too,
  // and say so.
  void add_single(const OctavoOp& op);
  void add_delta_rule(const OctavoProgram& program, const OctavoDeltaRule& op, DeltaRules& delta_rules);
  void add_experts(const OctavoProgram& program, const OctavoExperts& op);
  bool add_linear(const Gpu& gpu, const OctavoProgram& program, const OctavoLinear& op, const OctavoOp* sole_reader);
  bool add_rope_store(const OctavoProgram& program, const OctavoRopeStore& op, const OctavoOp* sole_reader);

  const Weights& weights_;
  const Slots& slots_;
  const Attention& attention_;
  std::vector<OctavoValue> values_;
  DeviceBuffer<std::byte> arena_;
  Experts experts_;
  Linears linears_;
  std::vector<Product> products_;
  std::vector<Stage> stages_;
};

}  // namespace octavo::cuda
