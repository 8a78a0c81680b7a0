#pragma once

#include <vector>

#include "ascend/attention.h"
#include "ascend/transfers.h"

namespace octavo::ascend {

// Turns each op of a program into CANN's operators.
class Forward {
 public:
  Forward(const Device& device, Stream& stream, const Cache& cache, const OctavoProgram& program);

  // All of the device's memory that it takes, but for the weights.
  static size_t workspace_bytes(const OctavoProgram& program);

  // Queues a step on an idle stream.
  void run(const Batch& batch);

  const OctavoValue& value(int index) const { return values_[index]; }
  Tensor rows_of(int value, int64_t count) const;

 private:
  // With the rows that it has in this step.
  Tensor at(int value) const;

  void run(const OctavoOp& op);
  void embed(const OctavoEmbed& op);
  void add_positions(const OctavoAddPositions& op);
  void norm(const OctavoNorm& op);
  void linear(const OctavoLinear& op);
  void activation(const OctavoActivation& op);
  void activate(OctavoActivationKind kind, const Tensor& in, const Tensor& out);
  void gather(const OctavoGather& op);
  void pick_rows(const Tensor& from, std::span<const int32_t> rows, const Tensor& out);

  const Cann& cann_;
  Stream& stream_;
  std::vector<OctavoOp> ops_;
  std::vector<OctavoValue> values_;
  Weights weights_;
  Memory arena_;
  Staging staging_;
  Pool scratch_;
  Resources resources_;
  Attention attention_;
  Transfers transfers_;
  const Batch* batch_ = nullptr;
};

}  // namespace octavo::ascend
