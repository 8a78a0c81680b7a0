#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace octavo {

// A kind of attention layer, as far as the cache cares: how many tokens before a position must
// still have their pages for the layer to resume there.
struct CacheGroup {
  int lookback = 0;

  static constexpr CacheGroup full_attention() { return {std::numeric_limits<int>::max()}; }
  static constexpr CacheGroup sliding_window(int window) { return {window - 1}; }
};

struct CacheSpec {
  static constexpr int kMaxPages = 1 << 22;

  int page_size = 0;
  int pages = 0;
  std::vector<CacheGroup> groups;  // At least one.
  int state_pages = 0;             // Those that the recurrent layers' state fills, or a snapshot of it.
  int longest_span = 0;            // In tokens.
  int host_pages = 0;
  int pages_beside_step = 0;  // How many can cross to or from the host while a short step runs.

  int pages_for(int64_t tokens) const { return static_cast<int>((tokens + page_size - 1) / page_size); }

  // The host keeps what windows leave behind too.
  int64_t host_tokens() const { return host_pages / std::ssize(groups) * page_size; }

  // The most pages that one group holds at once, for a sequence of up to `length` tokens.
  int peak_pages(CacheGroup group, int length) const {
    return pages_for(std::min<int64_t>(length, int64_t{group.lookback} + longest_span + page_size - 1));
  }

  // The smallest cache that can serve such a sequence. It starts with a state and a snapshot.
  int64_t least_pages(int length) const {
    int64_t total = 2 * int64_t{state_pages};
    for (const CacheGroup group : groups) total += peak_pages(group, length);
    return total;
  }
};

}  // namespace octavo
