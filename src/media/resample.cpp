// A separable convolution in fixed point, rounded to bytes after each of its two passes. The order of
// the passes, and of the operations that give the weights, is part of the result.

#include "media/resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"

namespace octavo::media {
namespace {

// Leaves a 32-bit sum room for a byte, a sign and the overshoot of negative lobes.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

double triangle(double x) { return std::max(1 - std::abs(x), 0.0); }

// Keys' cubic, with a = -0.5.
double cubic(double signed_x) {
  const double x = std::abs(signed_x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }

struct Kernel {
  double (*weight)(double);
  double radius;
};

Kernel kernel_of(Filter filter) {
  if (filter == Filter::kBilinear) return {triangle, 1};
  return filter == Filter::kBicubic ? Kernel{cubic, 2} : Kernel{lanczos, 3};
}

// How one output is made of neighbouring inputs.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;

  int end() const { return first + static_cast<int>(weights.size()); }
};

int round_half_up(double x) { return static_cast<int>(std::floor(x + 0.5)); }

// For `count` outputs from `first` on, along an axis that goes from `inputs` to `outputs` pixels.
std::vector<Taps> plan_axis(int inputs, int outputs, int first, int count, const Kernel& kernel) {
  const double step = static_cast<double>(inputs) / outputs;
  const double spread = std::max(step, 1.0);  // Shrinking widens the kernel, against aliasing.
  const double reach = kernel.radius * spread;
  std::vector<Taps> plan(count);
  std::vector<double> exact;
  for (int output = first; Taps& taps : plan) {
    const double centre = (output++ + 0.5) * step;
    taps.first = std::max(round_half_up(centre - reach), 0);
    const int end = std::min(round_half_up(centre + reach), inputs);
    exact.clear();
    for (int input = taps.first; input < end; ++input) {
      exact.push_back(kernel.weight((input - centre + 0.5) * (1 / spread)));
    }
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact) {
      taps.weights.push_back(static_cast<int32_t>(weight / total * (1 << kFractionBits) + std::copysign(0.5, weight)));
    }
  }
  return plan;
}

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> kFractionBits, 0, 255); }

// Of the rows from `top` to `bottom`.
Bitmap convolve_across(const Bitmap& bitmap, const std::vector<Taps>& plan, int top, int bottom) {
  Bitmap result = Bitmap::filled({static_cast<int>(plan.size()), bottom - top});
  uint8_t* out = result.pixels.data();
  for (int y = top; y < bottom; ++y) {
    for (const Taps& taps : plan) {
      std::array sums{kHalf, kHalf, kHalf};
      for (const uint8_t* in = bitmap.at(taps.first, y); const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) sum += *in++ * weight;
      }
      for (const int32_t sum : sums) *out++ = to_byte(sum);
    }
  }
  return result;
}

// The bitmap's first row is number `top` in the plan.
Bitmap convolve_down(const Bitmap& bitmap, const std::vector<Taps>& plan, int top) {
  Bitmap result = Bitmap::filled({bitmap.size.width, static_cast<int>(plan.size())});
  std::vector<int32_t> sums(3 * bitmap.size.width);
  for (uint8_t* out = result.pixels.data(); const Taps& taps : plan) {
    std::ranges::fill(sums, kHalf);
    for (int y = taps.first - top; const int32_t weight : taps.weights) {
      const uint8_t* in = bitmap.at(0, y++);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += in[i] * weight;
    }
    out = std::ranges::transform(sums, out, to_byte).out;
  }
  return result;
}

// The box lies inside `size`.
Bitmap resize_part(const Bitmap& bitmap, Size size, Filter filter, const Box& box) {
  OCTAVO_CHECK(box.size.area() > 0);
  if (size == bitmap.size) return crop(bitmap, box);
  const auto [width, height] = bitmap.size;
  const std::vector<Taps> across = plan_axis(width, size.width, box.left, box.size.width, kernel_of(filter));
  const std::vector<Taps> down = plan_axis(height, size.height, box.top, box.size.height, kernel_of(filter));
  // Pillow shortens a very tall image before it changes its width.
  if (height > 100 * width && size.height < height) {
    return convolve_across(convolve_down(bitmap, down, 0), across, 0, box.size.height);
  }
  const int top = down.front().first;
  return convolve_down(convolve_across(bitmap, across, top, down.back().end()), down, top);
}

}  // namespace

Bitmap resize(const Bitmap& bitmap, Size size, Filter filter) {
  return resize_part(bitmap, size, filter, {.size = size});
}

Bitmap resize_and_crop(const Bitmap& bitmap, Size size, Filter filter, const Box& window) {
  const Box inside = clip(window, size);
  return crop(resize_part(bitmap, size, filter, inside),
              {window.left - inside.left, window.top - inside.top, window.size});
}

}  // namespace octavo::media
