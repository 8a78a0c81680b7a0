// The ops of backend.h in plain FP64. Beside each number goes the variance of the error that a
// sound back end may have in it, from each rounding that the back end must or may make on the way.
// So the tolerances follow from the dtypes, for one op or a chain of them.

#pragma once

#include <map>
#include <vector>

#include "conformance/harness/program.h"

namespace octavo::conformance {

// Tolerances are this many standard deviations.
inline constexpr double kDeviations = 6;

struct Estimate {
  std::vector<double> value, variance;

  explicit Estimate(size_t width = 0) : value(width), variance(width) {}
  size_t size() const { return value.size(); }
};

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
  const float* optional_row(int weight) const;
  Estimate norm(const OctavoNorm& op, int value, int position);
  Estimate rotated_heads(const OctavoRopeStore& op, int position, int first_head, int heads, int norm_weight);
  Estimate attention(const OctavoAttention& op, int position);

  const Program& program_;
  const Tokens& tokens_;
  std::map<std::pair<int, int>, Estimate> stored_;  // By value and position.
  std::map<std::pair<int, int>, Cached> cached_;    // By the queries' value and position.
};

}  // namespace octavo::conformance
