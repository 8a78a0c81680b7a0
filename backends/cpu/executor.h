#pragma once

#include <octavo/backend.h>

#include <optional>
#include <utility>
#include <vector>

#include "cpu/adapters.h"
#include "cpu/attention.h"
#include "cpu/batch.h"
#include "cpu/delta_rule.h"
#include "cpu/device.h"
#include "cpu/experts.h"
#include "cpu/kv_cache.h"
#include "cpu/linear.h"
#include "cpu/memory.h"
#include "cpu/pages.h"
#include "cpu/sparse_attention.h"
#include "cpu/transfers.h"
#include "cpu/weights.h"

namespace octavo::cpu {

// Runs a program's ops on a batch, one after another, each across the device's threads.
class Executor {
 public:
  Executor(Device& device, const Pages& pages, const OctavoProgram& program);

  static size_t workspace_bytes(const OctavoProgram& program, int threads);

  void run(const Batch& batch);

  Banks& banks() { return adapters_.banks(); }
  const SparseAttention& sparse_attention() const { return sparse_attention_; }
  int width(int value) const { return values_[value].width; }
  float* row(int value, size_t index) const {
    return reinterpret_cast<float*>(arena_.data() + values_[value].offset) + index * width(value);
  }

 private:
  int row_count(int value, const Batch& batch) const;
  std::span<float> whole(int value, const Batch& batch) const {
    return {row(value, 0), row(value, row_count(value, batch))};
  }
  // Calls body(row) for each row of a value.
  template <typename Body>
  void for_rows(int value, const Batch& batch, const Body& body);
  // The same for a body that writes the row. That is rounded for the `reader`, if any, while it is in the L1 cache.
  template <typename Body>
  void write_rows(int value, const OctavoLinear* reader, const Batch& batch, const Body& body);
  // The next op, if this one rounds its input.
  const OctavoLinear* reader_of(size_t index) const;
  Linear linear_of(const OctavoLinear& op, const Batch& batch) const;

  void run(const OctavoEmbed& op, const Batch& batch);
  void run(const OctavoInput& op, const Batch& batch);
  void run(const OctavoAddPositions& op, const Batch& batch);
  void run(const OctavoNorm& op, const OctavoLinear* reader, const Batch& batch);
  void run(const OctavoLinear& op, bool is_rounded, const Batch& batch);
  void run(const OctavoAdapt& op);
  void run(const OctavoActivation& op, const OctavoLinear* reader, const Batch& batch);
  void run(const OctavoRopeStore& op, const Batch& batch);
  void run(const OctavoAttention& op, const Batch& batch);
  void run(const OctavoSelect& op, const Batch& batch);
  void run(const OctavoMerge& op, const Batch& batch);
  void run(const OctavoGate& op, const Batch& batch);
  void run(const OctavoGather& op, const Batch& batch);
  void run(const OctavoExperts& op, const Batch& batch);
  void run(const OctavoDeltaRule& op, const Batch& batch);

  void compute_turns(const OctavoRopeStore& op, const Batch& batch);
  void prepare_head(const OctavoRopeStore& op, int norm, int row_index, const float* in, float* out) const;

  Device& device_;
  const Kernels& kernels_;
  KvCache cache_;
  std::vector<OctavoOp> ops_;
  std::vector<std::vector<OctavoPattern>> patterns_;  // The ops point into them.
  std::vector<OctavoValue> values_;
  Memory arena_;
  Memory rounded_;  // A linear's input.
  Weights weights_;
  Adapters adapters_;
  Attention attention_;
  SparseAttention sparse_attention_;
  Experts experts_;
  DeltaRule delta_rule_;
  Transfers transfers_;
  // Each row's cosines and then sines, kept for as long as a step's ops use the same frequencies and scale.
  Memory turns_;
  std::optional<std::pair<int, float>> turns_key_;
};

}  // namespace octavo::cpu
