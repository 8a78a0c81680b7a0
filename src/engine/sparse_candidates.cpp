#include "engine/sparse_candidates.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arithmetic.h"
#include "program/patterns.h"

namespace octavo {

// Of two that do equally well the earlier wins, so the cheap ones come first.
std::vector<OctavoPattern> list_equal_candidates(int budget) {
  const auto scaled = [&](int count) {
    return static_cast<int>(std::max<int64_t>(int64_t{count} * budget / kUsualBudget, 1));
  };
  std::vector<OctavoPattern> candidates = {{OCTAVO_A_SHAPE, scaled(100), scaled(800)}};
  for (const auto& [columns, diagonals] : {std::pair(30, 800), {100, 750}, {500, 700}, {3500, 100}}) {
    candidates.push_back({OCTAVO_VERTICAL_SLASH, scaled(columns), scaled(diagonals)});
  }
  // It is tried within the budget, but a file cannot make it keep fewer than kUsualBlocks.
  if (budget >= kUsualBudget) {
    candidates.push_back({.kind = OCTAVO_BLOCK_SPARSE, .blocks = std::min(budget / OCTAVO_POOLED_KEYS, kUsualBlocks)});
  }
  return candidates;
}

std::vector<int> choose_best(const Misses& misses) {
  std::vector<int> choices;
  for (const std::vector<double>& head : misses) {
    choices.push_back(static_cast<int>(std::ranges::min_element(head) - head.begin()));
  }
  return choices;
}

// Estimated diagonals are left out, since each may cost from nothing to a whole tile.
std::vector<OctavoPattern> list_graded_candidates(int length) {
  constexpr int kSinks = 16, kFewestKeys = 128, kMostColumns = 4096, kAllKeys = 1 << 24;
  std::vector<OctavoPattern> candidates;
  for (int keys = kFewestKeys; keys < length; keys *= 2) {
    candidates.push_back({OCTAVO_A_SHAPE, kSinks, keys});
    if (keys <= kMostColumns) candidates.push_back({OCTAVO_VERTICAL_SLASH, keys, OCTAVO_KEPT_DIAGONALS});
  }
  candidates.push_back({OCTAVO_A_SHAPE, 0, kAllKeys});
  return candidates;
}

double density_of(const OctavoPattern& pattern, std::span<const Indivisible> chunks) {
  const int most = pattern.columns + round_up(pattern.diagonals - 1, OCTAVO_SPARSE_KEYS);
  double kept = 0, causal = 0;
  for (const Indivisible& chunk : chunks) {
    for (int tile = chunk.begin; tile < chunk.end; tile += OCTAVO_SPARSE_TILE) {
      const int own = std::min(OCTAVO_SPARSE_TILE, chunk.end - tile);
      kept += own + std::min(most, tile);
      causal += own + tile;
    }
  }
  return kept / causal;
}

// Puts a price on density, and finds the lowest at which the heads' own choices are cheap enough.
std::vector<int> choose_within(double density, std::span<const double> densities, const Misses& misses) {
  const auto choose_at = [&](double price) {
    Misses costs = misses;
    for (std::vector<double>& head : costs) {
      for (size_t index = 0; index < head.size(); ++index) head[index] += price * densities[index];
    }
    return choose_best(costs);
  };
  double low = -40, high = 40;  // The price's logarithm.
  while (high - low > 1e-6) {
    const double middle = (low + high) / 2;
    double total = 0;
    for (const int choice : choose_at(std::exp(middle))) total += densities[choice];
    (total <= density * static_cast<double>(misses.size()) ? high : low) = middle;
  }
  return choose_at(std::exp(high));
}

}  // namespace octavo
