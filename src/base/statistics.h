#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace octavo {

// Of a list of measurements. Each figure of an empty list is NaN, which JSON saves as null.
class Statistics {
 public:
  explicit Statistics(std::vector<double> values) : sorted_(std::move(values)) { std::ranges::sort(sorted_); }

  double mean() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0) / count(); }

  double deviation() const {
    const auto add_square = [center = mean()](double sum, double value) { return sum + std::pow(value - center, 2); };
    return std::sqrt(std::accumulate(sorted_.begin(), sorted_.end(), 0.0, add_square) / count());
  }

  // Interpolates between neighbours, as NumPy does.
  double percentile(int percent) const {
    if (sorted_.empty()) return NAN;
    const double position = (count() - 1) * percent / 100;
    const auto below = static_cast<size_t>(position);
    return std::lerp(sorted_[below], sorted_[std::min(below + 1, sorted_.size() - 1)], position - std::floor(position));
  }

 private:
  double count() const { return static_cast<double>(sorted_.size()); }

  std::vector<double> sorted_;
};

}  // namespace octavo
