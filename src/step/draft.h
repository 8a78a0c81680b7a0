#pragma once

#include <octavo/backend.h>

#include <algorithm>
#include <vector>

#include "step/cache_spec.h"

namespace octavo {

// A draft model, as far as scheduling knows of it. It has no recurrent layers.
struct DraftSpec {
  OctavoLimits limits = {};
  std::vector<CacheGroup> groups;  // Empty if there is no such model.
  int vocab_size = 0;

  // Its own cache holds as many tokens as the main model's.
  CacheSpec cache_beside(const CacheSpec& main) const {
    const int64_t pages = main.pages * std::ssize(groups) / std::ssize(main.groups);
    return {.page_size = limits.page_size,
            .pages = static_cast<int>(std::clamp<int64_t>(pages, 1, CacheSpec::kMaxPages)),
            .groups = groups,
            .longest_span = limits.tokens};
  }
};

}  // namespace octavo
