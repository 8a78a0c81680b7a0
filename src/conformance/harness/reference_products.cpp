#include "conformance/harness/reference_products.h"

namespace octavo::conformance {
namespace {

double largest_of(OctavoPacking packing) { return packing == OCTAVO_FP8 ? 448 : 127; }

// The distance between neighbouring numbers of this size.
double spacing(double size, OctavoPacking packing) {
  return packing == OCTAVO_FP8 ? std::ldexp(1.0, std::ilogb(std::clamp(size, 0x1p-6, 448.0)) - 3) : 1;
}

double nearest(double x, OctavoPacking packing) {
  const double step = spacing(std::abs(x), packing);
  return std::clamp(step * std::nearbyint(x / step), -largest_of(packing), largest_of(packing));
}

size_t group_width(int group, size_t depth) { return group > 0 ? group : depth; }

void round_input(Estimate& in, const OctavoFormat& format) {
  const size_t width = group_width(format.input_group, in.size());
  for (size_t first = 0; first < in.size(); first += width) {
    const size_t end = std::min(first + width, in.size());
    double peak = 0;
    double highest_peak = 0;
    for (size_t k = first; k < end; ++k) {
      peak = std::max(peak, std::abs(in.value[k]));
      highest_peak = std::max(highest_peak, std::abs(in.value[k]) + kDeviations * std::sqrt(in.variance[k]));
    }
    if (peak == 0) continue;
    const bool is_fixed = format.input_scale > 0;
    const double scale = is_fixed ? format.input_scale : peak / largest_of(format.input);
    const double slack = is_fixed ? 0 : highest_peak / peak - 1;
    for (size_t k = first; k < end; ++k) {
      Number x = quantized(in[k], format.input, scale, slack);
      // The scale's error moves its whole group one way, so a sum does not average it out.
      x.variance += square(x.value * slack / 3);
      in.set(k, x);
    }
  }
}

// FP8 tensor cores keep 13 bits below the leading one of the running sum, which goes on through a
// group. They cut each term to that, and the sum after each 32 terms, always toward zero.
double truncation_variance(const Estimate& in, const float* row, size_t width) {
  double variance = 0;
  for (size_t first = 0; first < in.size(); first += width) {
    const size_t end = std::min(first + width, in.size());
    double sum = 0;
    double squares = 0;
    double sizes = 0;
#pragma omp simd reduction(+ : sum, squares, sizes)
    for (size_t k = first; k < end; ++k) {
      const double term = row[k] * in.value[k];
      sum += term;
      squares += square(term);
      sizes += std::abs(term);
    }
    if (sizes == 0) continue;
    const auto terms = static_cast<double>(end - first);
    // In units of the last bit: the terms' cuts; the sum's, which add up; and the terms' if they share a sign.
    const double cuts = terms / 3 + square(terms / 64) + square(terms * sum / sizes / kDeviations);
    variance += cuts * square(0x1p-13) * (squares + square(sum));
  }
  return variance;
}

// What a packed row may add to the error of a product, whose input has this sum of squares.
double packing_variance(const Estimate& in, double power, const Weight& weight, int row) {
  const OctavoFormat& format = weight.format;
  if (format.input == OCTAVO_FP8) return truncation_variance(in, weight.row(row), group_width(format.group, in.size()));
  if (format.packing != OCTAVO_INT4 && format.packing != OCTAVO_INT8) return 0;
  // Numbers and zeros may be multiplied apart, and then cancel.
  return summation_variance(in.size(), square(weight.peak(row)) * power);
}

}  // namespace

Number quantized(Number x, OctavoPacking packing, double scale, double slack) {
  const double quotient = x.value / scale;
  const double reach =
      kDeviations * std::sqrt(x.variance + arithmetic_variance(x.value)) / scale + slack * std::abs(quotient);
  const double low = nearest(quotient - reach, packing);
  if (low == nearest(quotient + reach, packing)) return {low * scale, arithmetic_variance(low * scale)};
  return {std::clamp(quotient, -largest_of(packing), largest_of(packing)) * scale,
          x.variance + square(scale * (1 + slack) * spacing(std::abs(quotient) + reach, packing) / 2)};
}

Estimate linear(Estimate in, const Weight& weight, const float* bias, int part, int parts) {
  const OctavoFormat& format = weight.format;
  if (format.input != OCTAVO_PLAIN) round_input(in, format);
  // A group has few distinct elements, whose roundings need not average out: each counts in full.
  const bool rounds_elements = format.packing > OCTAVO_MXFP4 && format.input == OCTAVO_PLAIN;
  const double relative = rounds_elements ? roundoff(1, weight.dtype) : 0;
  const double absolute = rounds_elements ? roundoff(0, weight.dtype) : 0;
  const size_t depth = in.size();
  std::vector<double> spread(depth);
  double power = 0;
  for (size_t k = 0; k < depth; ++k) {
    spread[k] = in.variance[k] + summation_variance(depth, square(in.value[k])) + square(relative * in.value[k]);
    power += square(in.value[k]);
  }

  const int rows = weight.rows / parts;
  std::vector<Number> products(weight.is_packed() ? std::min<size_t>(rows, weight.period / depth) : rows);
  for (int n = 0; n < std::ssize(products); ++n) {
    const float* row = weight.row(part * rows + n);
    double sum = 0;
    double variance = square(absolute) * power + packing_variance(in, power, weight, part * rows + n);
#pragma omp simd reduction(+ : sum, variance)
    for (size_t k = 0; k < depth; ++k) {
      sum += row[k] * in.value[k];
      variance += square(row[k]) * spread[k];
    }
    products[n] = {sum, variance};
  }

  Estimate out(rows);
  for (int n = 0; n < rows; ++n) {
    const Number product = products[n % products.size()];
    const double offset = bias != nullptr ? bias[n] : 0;
    out.value[n] = product.value + offset;
    // The terms may share a sign.
    out.variance[n] = product.variance + summation_variance(depth, square(offset) + square(out.value[n]));
  }
  return out;
}

Estimate gather(const Estimate& in, const float* order, size_t width) {
  Estimate out(width);
  for (size_t i = 0; i < width; ++i) {
    if (order[i] >= 0) out.set(i, in[static_cast<size_t>(order[i])]);
  }
  return out;
}

}  // namespace octavo::conformance
