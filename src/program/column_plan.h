// A checkpoint's groups may have any size, and their columns may lie anywhere. A back end takes only
// runs of 32, 64 or 128. So columns are sorted and padded, and a product's input is gathered to match.

#pragma once

#include <span>
#include <vector>

#include "program/interval.h"

namespace octavo {

// The columns of a packed weight are a multiple of this.
inline constexpr int kPackedColumns = 32;

struct ColumnPlan {
  Interval kept;  // Of the stored columns.
  // For each planned column, which of the kept it is, or -1 for padding. Empty if they are just those.
  std::vector<int> order;
  int group = 0;                   // As in OctavoFormat.
  std::vector<int> stored_groups;  // For each planned group.

  int columns() const { return order.empty() ? kept.size : static_cast<int>(order.size()); }
};

// These throw LoadError if there are too many columns to sort.
// For stored groups of `group` neighbouring columns, 0 meaning all.
ColumnPlan plan_columns(Interval kept, int group);
// `groups` has the stored group of each stored column.
ColumnPlan plan_columns(Interval kept, std::span<const int> groups);

}  // namespace octavo
