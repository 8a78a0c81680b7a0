// Arithmetic in plain FP64. Beside each number goes the variance of the error that a sound back end
// may have in it, from each rounding that the back end must or may make on the way. So the
// tolerances follow from the dtypes, for one op or a chain of them.

#pragma once

#include <vector>

#include "conformance/harness/weight.h"

namespace octavo::conformance {

// Tolerances are this many standard deviations.
inline constexpr double kDeviations = 6;

inline double square(double x) { return x * x; }

inline double rounding_variance(double value, OctavoDType dtype) { return square(roundoff(value, dtype)) / 3; }

// Of a short chain of F32 arithmetic, library functions included, on numbers of this size.
inline double arithmetic_variance(double size) { return square(4 * kF32Roundoff * size); }

// Of an F32 sum, given its terms' squares. Tensor cores truncate, so it grows as a bias would.
inline double summation_variance(size_t terms, double squares) {
  return square((4 + static_cast<double>(terms) / 32) * kF32Roundoff) * squares;
}

// The operators take the two errors to be independent, and round to F32.
struct Number {
  double value = 0, variance = 0;

  friend Number operator+(Number a, Number b) {
    return {a.value + b.value, a.variance + b.variance + rounding_variance(a.value + b.value, OCTAVO_F32)};
  }
  friend Number operator*(Number a, Number b) {
    return {a.value * b.value, a.variance * (square(b.value) + b.variance) + b.variance * square(a.value) +
                                   rounding_variance(a.value * b.value, OCTAVO_F32)};
  }
};

inline Number rounded(Number x, OctavoDType dtype) { return {x.value, x.variance + rounding_variance(x.value, dtype)}; }

// f(x), for an f whose arithmetic is on numbers of this size. It may have corners.
template <typename Function>
Number through(const Function& f, Number x, double size) {
  const double y = f(x.value);
  const double reach = kDeviations * std::sqrt(x.variance);
  const double change = reach > 0 ? std::max(std::abs(f(x.value + reach) - y), std::abs(f(x.value - reach) - y)) : 0;
  return {y, arithmetic_variance(size) + square(change / kDeviations)};
}

inline Number sigmoid(Number x) {
  return through([](double t) { return 1 / (1 + std::exp(-t)); }, x, 1);
}

inline Number silu(Number x) {
  return through([](double t) { return t / (1 + std::exp(-t)); }, x, x.value);
}

// A row of numbers.
struct Estimate {
  std::vector<double> value, variance;

  explicit Estimate(size_t width = 0) : value(width), variance(width) {}
  size_t size() const { return value.size(); }
  Number operator[](size_t i) const { return {value[i], variance[i]}; }
  void set(size_t i, Number x) {
    value[i] = x.value;
    variance[i] = x.variance;
  }
};

struct Affine {
  const float* weight;
  double weight_offset = 0;
  const float* bias = nullptr;
};

Estimate rounded(Estimate row, OctavoDType dtype);
Estimate exact(const float* numbers, size_t width);
Estimate slice(const Estimate& row, size_t first, size_t count);
Estimate add(Estimate a, const Estimate& b);
// The normalised number may be rounded to `dtype` before it is weighted, as transformers does.
Estimate normalise(Estimate row, bool centre, double epsilon, const Affine& affine, OctavoDType dtype);

}  // namespace octavo::conformance
