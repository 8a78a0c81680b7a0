#pragma once

#include <algorithm>

namespace octavo::cpu {

struct Range {
  int begin, end;
  int size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// Part `index` of `range`, cut into `parts` that differ by one at most.
inline Range part_of(Range range, int parts, int index) {
  const int size = range.size() / parts, longer = range.size() % parts;
  const int begin = range.begin + index * size + std::min(index, longer);
  return {begin, begin + size + (index < longer ? 1 : 0)};
}

}  // namespace octavo::cpu
