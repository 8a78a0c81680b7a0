#include "program/share.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace octavo {

Interval TensorRank::heads(const std::string& module, int heads, bool may_repeat) const {
  if (heads % count == 0) return Interval{index, 1}.times(heads / count);
  if (may_repeat && count % heads == 0) return {index / (count / heads), 1};
  throw Unshareable("{} has {} heads", module, heads);
}

Interval TensorRank::columns(const std::string& module, int width) const {
  if (count == 1) return {0, width};
  // With this many for each rank, one more or less hardly unbalances them.
  constexpr int kManyGroups = 16;
  const bool suits_groups = width % (128 * count) == 0 || (width % 128 == 0 && width / 128 >= kManyGroups * count);
  const int unit = suits_groups ? 128 : width % 32 == 0 ? 32 : width % 8 == 0 ? 8 : 1;
  const int units = width / unit;
  if (units < count) throw Unshareable("{} is only {} wide", module, width);
  // The first ranks take what is left over, so the first needs the most memory.
  const auto start = [&](int rank) { return rank * (units / count) + std::min(rank, units % count); };
  return Interval{start(index), start(index + 1) - start(index)}.times(unit);
}

Interval TensorRank::vocabulary(int size) const {
  return Interval{index, 1}.times(count == 1 ? size : round_up(ceil_div(size, count), 8));
}

}  // namespace octavo
