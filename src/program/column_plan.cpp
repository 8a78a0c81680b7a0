#include "program/column_plan.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>

#include "base/arithmetic.h"
#include "base/error.h"

namespace octavo {
namespace {

constexpr std::array kGroups = {128, 64, 32};
// Above any model's width. A plan lists every column and its padding, and a config alone can ask for one.
constexpr int kMostSorted = 1 << 18;

// The kept columns of each stored group.
using Buckets = std::vector<std::vector<int>>;

ColumnPlan lay_out(Interval kept, const Buckets& buckets, int group) {
  ColumnPlan plan = {.kept = kept, .group = group};
  for (int index = 0; const std::vector<int>& bucket : buckets) {
    if (!bucket.empty()) {
      if (group > 0) plan.order.resize(round_up(plan.order.size(), group), -1);
      plan.order.insert(plan.order.end(), bucket.begin(), bucket.end());
      plan.stored_groups.resize(group > 0 ? ceil_div(plan.order.size(), group) : 1, index);
    }
    ++index;
  }
  plan.order.resize(round_up(plan.order.size(), kPackedColumns), -1);
  if (std::ranges::equal(plan.order, std::views::iota(0, kept.size))) plan.order.clear();
  return plan;
}

// A scale costs about as much as four columns do.
int64_t cost_of(const ColumnPlan& plan) { return plan.columns() + 4 * std::ssize(plan.stored_groups); }

template <typename GroupOf>
ColumnPlan sort_columns(Interval kept, const GroupOf& group_of) {
  if (kept.size > kMostSorted) {
    throw LoadError("a quantized matrix has {} columns to reorder or pad, and the limit is {}", kept.size, kMostSorted);
  }
  Buckets buckets;
  for (int column = 0; column < kept.size; ++column) {
    const size_t group = group_of(kept.first + column);
    if (buckets.size() <= group) buckets.resize(group + 1);
    buckets[group].push_back(column);
  }
  if (std::ssize(buckets.back()) == kept.size) return lay_out(kept, buckets, 0);
  std::vector<ColumnPlan> plans;
  plans.reserve(kGroups.size());
  for (const int group : kGroups) plans.push_back(lay_out(kept, buckets, group));
  return std::move(*std::ranges::min_element(plans, {}, cost_of));
}

}  // namespace

ColumnPlan plan_columns(Interval kept, int group) {
  const auto group_of = [&](int column) { return group == 0 ? 0 : column / group; };
  if (kept.size % kPackedColumns != 0) return sort_columns(kept, group_of);
  if (group_of(kept.first) == group_of(kept.end() - 1)) return {.kept = kept, .stored_groups = {group_of(kept.first)}};
  for (const int size : kGroups) {
    if (group % size != 0 || kept.first % size != 0) continue;
    ColumnPlan plan = {.kept = kept, .group = size};
    for (int column = kept.first; column < kept.end(); column += size) plan.stored_groups.push_back(group_of(column));
    return plan;
  }
  return sort_columns(kept, group_of);
}

ColumnPlan plan_columns(Interval kept, std::span<const int> groups) {
  return sort_columns(kept, [&](int column) { return groups[column]; });
}

}  // namespace octavo
