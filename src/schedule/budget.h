#pragma once

#include <algorithm>
#include <cmath>

namespace octavo {

// What is left of a step. Besides the device's limits on rows it counts work, in units of a token
// without context, so that a step deep into a long prompt takes no longer than one at its start.
struct Budget {
  int tokens = 0;
  int outputs = 0;
  double work = 0;
  // The position at which a token's attention costs as much as all else that it needs.
  double attention_parity = 1;

  double work_of(int begin, int end) const { return (end - begin) * (1 + (begin + end) / (2 * attention_parity)); }

  // Where the longest affordable span from `begin` ends.
  int reach(int begin) const {
    constexpr double kRoundingSlack = 1e-6;
    const double from = attention_parity + begin;
    const double count = std::sqrt(from * from + 2 * attention_parity * std::max(work, 0.0)) - from;
    return begin + static_cast<int>(std::min<double>(count + kRoundingSlack, tokens));
  }

  Budget half() const { return {tokens / 2, outputs / 2, work / 2, attention_parity}; }
};

}  // namespace octavo
