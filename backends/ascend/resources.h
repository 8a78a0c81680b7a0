#pragma once

#include "ascend/stream.h"
#include "ascend/weights.h"

namespace octavo::ascend {

// What all of a model's ops draw on.
struct Resources {
  const Cann& cann;
  Stream& stream;
  const Weights& weights;
  Staging& staging;  // Cleared for each step.
  Pool& scratch;     // Cleared for each op, which the stream's order makes safe.

  // Over the last axis. CANN insists on giving each row's factor too.
  void rms_norm(const Tensor& in, const Tensor& weight, double epsilon, const Tensor& out) const {
    Shape factors = in.shape;
    factors.back() = 1;
    stream.launch(cann.aclnnRmsNorm, in, weight, epsilon, out, scratch.take(ACL_FLOAT, factors));
  }
};

}  // namespace octavo::ascend
