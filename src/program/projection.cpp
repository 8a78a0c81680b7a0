#include "program/projection.h"

#include <utility>

#include "base/error.h"

namespace octavo {

int checked_width(const std::string& module, int64_t width) {
  if (width > kMaxWidth) throw LoadError("config.json gives {} an impossible width of {}", module, width);
  return static_cast<int>(width);
}

std::vector<Projection> fused(const std::string& module, std::vector<Projection> projections) {
  int64_t all = 0;
  for (const Projection& projection : projections) all += checked_width(module, projection.width);
  for (int64_t before = 0; Projection& projection : projections) {
    projection.module = module;
    projection.before = std::exchange(before, before + projection.width);
    projection.after = all - before;
  }
  return projections;
}

int stored_width(const Projection& projection) {
  const int stripes = projection.stripes ? projection.stripes->count : 1;
  return checked_width(
      projection.module,
      projection.before + checked_width(projection.module, projection.width) * stripes + projection.after);
}

Interval share_of(const Projection& projection, TensorRank rank) {
  const int width = checked_width(projection.module, projection.width), head = projection.heads.width;
  if (head == 0) return rank.columns(projection.module, width);
  return rank.heads(projection.module, width / head, projection.heads.may_repeat).times(head);
}

std::vector<Interval> stored_rows(const Projection& projection, TensorRank rank) {
  const Interval share = share_of(projection, rank);
  if (!projection.stripes) return {share.shifted(static_cast<int>(projection.before))};
  const auto& [width, count, index] = *projection.stripes;
  std::vector<Interval> runs;
  for (int row = share.first; row < share.end(); row += width) runs.push_back({row * count + index * width, width});
  return runs;
}

}  // namespace octavo
