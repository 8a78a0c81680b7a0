// The ops of backend.h, in the arithmetic of estimate.h.

#pragma once

#include <map>
#include <vector>

#include "conformance/harness/attachments.h"
#include "conformance/harness/reference_delta.h"

namespace octavo::conformance {

// A program's values for one sequence, each row computed when first needed.
class Reference {
 public:
  // `adapter` may be null.
  Reference(const Program& program, const Tokens& tokens, const Insets& insets, const Adapter* adapter)
      : program_(program), tokens_(tokens), insets_(insets), adapter_(adapter) {}

  // Before it is rounded to the value's dtype.
  Estimate compute(int value, int position);

 private:
  struct Cached {
    Estimate keys, values;
  };

  const Estimate& stored(int value, int position);
  const Cached& cached(const OctavoRopeStore& op, int position);
  Estimate embed(const OctavoEmbed& op, int position) const;
  Estimate input(const OctavoInput& op, int position);
  Estimate merge(const OctavoMerge& op, int position);
  Estimate adapt(const OctavoAdapt& op, int position);
  Estimate gate(const OctavoGate& op, int position);
  Estimate gather(const OctavoGather& op, int position);
  Estimate norm(const OctavoNorm& op, int value, int position);
  Estimate rotated_heads(const OctavoRopeStore& op, int position, int first_head, int heads, int norm_weight);
  Estimate attention(const OctavoAttention& op, int position);
  Estimate delta_rule(const OctavoDeltaRule& op, int position);

  const Program& program_;
  const Tokens& tokens_;
  const Insets& insets_;
  const Adapter* adapter_;
  std::map<std::pair<int, int>, Estimate> stored_;  // By value and position.
  std::map<std::pair<int, int>, Cached> cached_;    // By the queries' value and position.
  std::map<int, DeltaReference> deltas_;            // By value.
};

}  // namespace octavo::conformance
