#pragma once

#include <algorithm>
#include <vector>

#include "worker/runner.h"

namespace octavo {

// How long steps may take before the device counts as stuck: `timeout`, unless a very slow device would need longer
// for their arithmetic.
class Patience {
 public:
  Patience(int timeout, const std::vector<Survey>& ranks);

  // In seconds, or 0 for no limit.
  template <typename Steps>
  double for_steps(const Steps& steps) const {
    double work = 0;
    for (const Step& step : steps) work += work_of(step);
    return timeout_ == 0 ? 0 : std::max<double>(timeout_, work * seconds_per_work_);
  }

 private:
  // See Budget.
  double work_of(const Step& step) const;

  int timeout_;
  double attention_parity_;
  double tile_work_;
  double seconds_per_work_ = 0;
};

}  // namespace octavo
