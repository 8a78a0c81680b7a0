#pragma once

#include <algorithm>
#include <span>

namespace octavo {

// Positions [begin, end) of a prompt whose tokens all see each other. No chunk or cache hit may end
// inside them.
struct Indivisible {
  int begin = 0;
  int end = 0;
};

// The span that a cut at `position` would divide, or an empty one there. `spans` are in order.
inline Indivisible divided_by(int position, std::span<const Indivisible> spans) {
  const auto span = std::ranges::upper_bound(spans, position, {}, &Indivisible::end);
  return span != spans.end() && span->begin < position ? *span : Indivisible{position, position};
}

}  // namespace octavo
