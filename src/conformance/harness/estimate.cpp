#include "conformance/harness/estimate.h"

namespace octavo::conformance {

Estimate rounded(Estimate row, OctavoDType dtype) {
  for (size_t i = 0; i < row.size(); ++i) {
    // What is exact came from a weight, and fits.
    if (row.variance[i] > 0) row.variance[i] += rounding_variance(row.value[i], dtype);
  }
  return row;
}

Estimate exact(const float* numbers, size_t width) {
  Estimate row(width);
  std::copy_n(numbers, width, row.value.begin());
  return row;
}

Estimate slice(const Estimate& row, size_t first, size_t count) {
  Estimate part(count);
  std::copy_n(&row.value[first], count, part.value.begin());
  std::copy_n(&row.variance[first], count, part.variance.begin());
  return part;
}

Estimate add(Estimate a, const Estimate& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    a.value[i] += b.value[i];
    a.variance[i] += b.variance[i] + rounding_variance(a.value[i], OCTAVO_F32);
  }
  return a;
}

Estimate normalise(Estimate row, bool centre, double epsilon, const Affine& affine, OctavoDType dtype) {
  const auto width = static_cast<double>(row.size());
  double mean = 0;
  double mean_variance = 0;
  for (size_t i = 0; centre && i < row.size(); ++i) {
    mean += row.value[i] / width;
    mean_variance += row.variance[i] / square(width) + arithmetic_variance(row.value[i]) / width;
  }
  double power = epsilon;
  double power_variance = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    power += square(row.value[i] - mean) / width;
    power_variance += square(2 * (row.value[i] - mean) / width) * row.variance[i];
  }
  for (size_t i = 0; i < row.size(); ++i) {
    const double unit = (row.value[i] - mean) / std::sqrt(power);
    const double variance = (row.variance[i] + mean_variance) / power + square(unit / (2 * power)) * power_variance +
                            arithmetic_variance(unit) + rounding_variance(unit, dtype);
    const double weight = affine.weight[i] + affine.weight_offset;
    row.value[i] = unit * weight + (affine.bias != nullptr ? affine.bias[i] : 0);
    row.variance[i] = variance * square(weight);
  }
  return row;
}

}  // namespace octavo::conformance
