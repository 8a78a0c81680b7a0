// The ops of backend.h, in the arithmetic of estimate.h.

#pragma once

#include <map>
#include <vector>

#include "conformance/harness/reference_delta.h"

namespace octavo::conformance {

// A program's values for one sequence, each row computed when first needed.
class Reference {
 public:
  Reference(const Program& program, const Tokens& tokens) : program_(program), tokens_(tokens) {}

  // Before it is rounded to the value's dtype.
  Estimate compute(int value, int position);

 private:
  struct Cached {
    Estimate keys, values;
  };

  const Estimate& stored(int value, int position);
  const Cached& cached(const OctavoRopeStore& op, int position);
  Estimate embed(const OctavoEmbed& op, int position) const;
  Estimate gate(const OctavoGate& op, int position);
  Estimate gather(const OctavoGather& op, int position);
  Estimate norm(const OctavoNorm& op, int value, int position);
  Estimate rotated_heads(const OctavoRopeStore& op, int position, int first_head, int heads, int norm_weight);
  Estimate attention(const OctavoAttention& op, int position);
  Estimate delta_rule(const OctavoDeltaRule& op, int position);

  const Program& program_;
  const Tokens& tokens_;
  std::map<std::pair<int, int>, Estimate> stored_;  // By value and position.
  std::map<std::pair<int, int>, Cached> cached_;    // By the queries' value and position.
  std::map<int, DeltaReference> deltas_;            // By value.
};

}  // namespace octavo::conformance
