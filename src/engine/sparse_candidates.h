// The patterns that a search tries, and which of them each head gets.

#pragma once

#include <octavo/backend.h>

#include <span>
#include <vector>

#include "step/indivisible.h"

namespace octavo {

// For each head of any layer, and each candidate: the square of its outputs' error.
using Misses = std::vector<std::vector<double>>;

// What MInference's own candidates are sized for.
inline constexpr int kUsualBudget = 1024;

// MInference's own, which all cost about as much as `budget` keys for each query.
std::vector<OctavoPattern> list_equal_candidates(int budget);
// For each head, the index of its best.
std::vector<int> choose_best(const Misses& misses);

// Windows and sets of columns of all sizes, the last of which is dense. What these keep is known beforehand.
std::vector<OctavoPattern> list_graded_candidates(int length);
// The most that one of those keeps of these chunks' causal matrix.
double density_of(const OctavoPattern& pattern, std::span<const Indivisible> chunks);
// For each head an index, so that the heads' mean density is at most `density` if it can be, and their misses small.
std::vector<int> choose_within(double density, std::span<const double> densities, const Misses& misses);

}  // namespace octavo
