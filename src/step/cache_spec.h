#pragma once

#include <limits>
#include <vector>

namespace octavo {

// A kind of layer, as far as the cache cares: how many tokens before a position must still have
// their pages for the layer to resume there.
struct CacheGroup {
  int lookback = 0;

  static constexpr CacheGroup full_attention() { return {std::numeric_limits<int>::max()}; }
  static constexpr CacheGroup sliding_window(int window) { return {window - 1}; }
  // Its page holds the state after the page's last token so far.
  static constexpr CacheGroup recurrent() { return {1}; }
};

struct CacheSpec {
  int page_size = 0;
  int pages = 0;
  std::vector<CacheGroup> groups;
};

}  // namespace octavo
