// The outputs of a linear, as a model names them and as a checkpoint and the ranks hold them.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "program/share.h"

namespace octavo {

// Far beyond any real model, and low enough that sums of widths cannot overflow.
inline constexpr int64_t kMaxWidth = 1 << 24;

// Throws LoadError above kMaxWidth.
int checked_width(const std::string& module, int64_t width);

// A module whose outputs belong to `count` projections by turns, `width` at a time, and which one is meant.
struct Stripes {
  int width = 0;
  int count = 1;
  int index = 0;
};

// How a projection's outputs may be shared among ranks.
struct Heads {
  int width = 0;            // 0 for an MLP, which has none.
  bool may_repeat = false;  // Keys and values may, since they serve several heads.
};

struct Projection {
  std::string module;
  int64_t width = 0;
  Heads heads;
  std::optional<Stripes> stripes;
  // The module's outputs that are other projections'.
  int64_t before = 0;
  int64_t after = 0;
};

// The projections as parts of one module, in their order.
std::vector<Projection> fused(const std::string& module, std::vector<Projection> projections);

// Of the whole module.
int stored_width(const Projection& projection);
// A rank's part of the projection's outputs, and where those lie among the module's.
Interval share_of(const Projection& projection, TensorRank rank);
std::vector<Interval> stored_rows(const Projection& projection, TensorRank rank);

}  // namespace octavo
