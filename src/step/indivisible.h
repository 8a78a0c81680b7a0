#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace octavo {

// Positions [begin, end) of a prompt whose tokens all depend on each other. No chunk or cache hit may end
// inside them.
struct Indivisible {
  // Pages' hashes cover this struct's bytes, so it has no padding.
  enum class Kind : int32_t { kPlain, kSparseChunk };  // NOLINT(performance-enum-size)

  int begin = 0;
  int end = 0;
  Kind kind = Kind::kPlain;  // A sparse chunk has a span of a step to itself.
};

// The span that a cut at `position` would divide, or an empty one there. `spans` are in order.
inline Indivisible divided_by(int position, std::span<const Indivisible> spans) {
  const auto span = std::ranges::upper_bound(spans, position, {}, &Indivisible::end);
  return span != spans.end() && span->begin < position ? *span : Indivisible{position, position};
}

}  // namespace octavo
