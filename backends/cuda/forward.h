#pragma once

#include <octavo/backend.h>

#include <compare>
#include <functional>
#include <vector>

#include "cuda/adapters/adapters.h"
#include "cuda/attention/attention.h"
#include "cuda/delta/delta_rules.h"
#include "cuda/experts/experts.h"
#include "cuda/linear/linears.h"
#include "cuda/linear/rounded_operands.h"
#include "cuda/ranks/transfers.h"
#include "cuda/rowwise/rowwise.h"
#include "cuda/slots.h"
#include "cuda/weights.h"

namespace octavo::cuda {

// Which kernels a step launches. A graph serves every step with the same plan and the same padded row count.
struct StepPlan {
  AttentionPlan attention;
  bool adapts = false;

  auto operator<=>(const StepPlan&) const = default;
};

// A program's ops as launches, with neighbours fused and addresses resolved, and the arena that they work in.
class Forward {
 public:
  static uint64_t workspace_bytes(const OctavoProgram& program);

  Forward(const Gpu& gpu, const OctavoProgram& program, const Weights& weights, const Slots& slots,
          const Attention& attention, const Adapters& adapters, DeltaRules& delta_rules, const Transfers& transfers);
  Forward(const Forward&) = delete;

  // Comes between the weights' upload and the first launch.
  void choose_kernels(const Queue& queue) { linears_.check_cublas(queue, products_); }

  // Can be captured.
  void launch(const Queue& queue, RowCounts rows, StepPlan plan) const;

  const OctavoValue& value(int32_t index) const { return values_[index]; }
  // Null for OCTAVO_NONE.
  void* address(int32_t index) const { return index == OCTAVO_NONE ? nullptr : arena_.get() + values_[index].offset; }

 private:
  using Launch = std::function<void(const Queue&, const Rows& out, const AttentionStep&)>;

  struct Stage {
    int32_t out;
    Launch launch;
    bool adapts = false;  // A step without adapters skips it.
  };

  using AdapterKernel = void (*)(const Queue&, const adapters::Problem&, int tiles);

  class Walk;

  // Each adds the stages for an op. Those that have the walk look at the ops that follow, and may take one in.
  void add_single(const OctavoProgram& program, const OctavoOp& op);
  void add_transfer(const OctavoOp& op, const Transfers& transfers);
  void add_delta_rule(const OctavoProgram& program, const OctavoDeltaRule& op, DeltaRules& delta_rules);
  void add_experts(const OctavoProgram& program, const OctavoExperts& op);
  void add_adapt(const OctavoProgram& program, const OctavoAdapt& op, AdapterKernel kernel);
  void add_norm(Walk& walk, const OctavoNorm& op);
  void add_linear(const Gpu& gpu, Walk& walk, const OctavoLinear& op);
  void add_rope_store(Walk& walk, const OctavoRopeStore& op);

  // Has the linear's input rounded, unless the op before has seen to that, and says where.
  RoundedRows round_input(Walk& walk, const OctavoLinear& op);
  // Makes a gate that follows the product its epilogue, if there is one.
  void fuse_gate(Walk& walk, const OctavoLinear& op, Product& product) const;

  const Weights& weights_;
  const Slots& slots_;
  const Attention& attention_;
  const Adapters& adapters_;
  std::vector<OctavoValue> values_;
  DeviceBuffer<std::byte> arena_;
  Experts experts_;
  RoundedInputs rounded_inputs_;
  Linears linears_;
  std::vector<Product> products_;
  std::vector<Stage> stages_;
};

}  // namespace octavo::cuda
