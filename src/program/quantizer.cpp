#include "program/quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "program/e4m3.h"
#include "program/program.h"

namespace octavo {
namespace {

// Every group is a multiple of this, and loops of a fixed length vectorise.
constexpr size_t kRun = 32;
// Its last place is worth 1, so adding it rounds.
constexpr float kRounder = 0x1.8p23F;

// A vector that every machine has, so all add in the same order.
constexpr size_t kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

// Where `a` is NaN, these give `b`.
Lanes min(Lanes a, Lanes b) { return a < b ? a : b; }
Lanes max(Lanes a, Lanes b) { return a > b ? a : b; }

struct Bounds {
  float least = 0;
  float most = 0;
};

// Zero is always within them.
Bounds find_bounds(std::span<const float> group) {
  Lanes least = {}, most = {};
  for (size_t first = 0; first < group.size(); first += kLanes) {
    Lanes values;
    std::memcpy(&values, &group[first], sizeof values);
    least = min(values, least);
    most = max(values, most);
  }
  return {std::min({least[0], least[1], least[2], least[3]}), std::max({most[0], most[1], most[2], most[3]})};
}

struct Grid {
  float scale = 0;
  int zero = 0;

  float inverse() const { return std::isnormal(scale) ? 1 / scale : 0; }
};

// Tries a count of steps between the bounds in each lane, and keeps the grid with the least sum of squared errors. More
// steps than there are numbers for clip the extremes to round the rest more finely, which pays with 4 bits; and in a
// small group, some grids just happen to fit better.
Grid search_grid(std::span<const float> group, Bounds bounds, int top, DType dtype) {
  constexpr Lanes kInt4Steps = {15, 14.5F, 15.6F, 16.2F}, kInt8Steps = {255, 253, 251, 249}, kZero = {};
  Lanes scales = (bounds.most - bounds.least) / (top == 15 ? kInt4Steps : kInt8Steps), narrowed;
  convert(&scales, DType::kF32, &narrowed, dtype, kLanes);
  convert(&narrowed, dtype, &scales, DType::kF32, kLanes);

  const Lanes inverses = scales >= std::numeric_limits<float>::min() ? 1 / scales : kZero;
  const Lanes tops = kZero + static_cast<float>(top);
  const Lanes zeros = min(max((tops - (bounds.most + bounds.least) * inverses) / 2, kZero), tops) + kRounder - kRounder;
  Lanes errors = {};
  for (const float value : group) {
    const Lanes steps = value * inverses;
    const Lanes miss = steps - min(max(steps + kRounder - kRounder, -zeros), tops - zeros);
    errors += miss * miss;
  }
  errors *= scales * scales;
  size_t best = 0;
  for (size_t lane = 1; lane < kLanes; ++lane) best = errors[lane] < errors[best] ? lane : best;
  return {scales[best], static_cast<int>(zeros[best])};
}

Grid choose_grid(std::span<const float> group, const OctavoFormat& format, DType dtype) {
  const Bounds bounds = find_bounds(group);
  const float largest = std::max(-bounds.least, bounds.most);
  if (format.packing == OCTAVO_FP8) return {largest / kLargestE4m3};
  const int top = format.packing == OCTAVO_INT4 ? 15 : 255;
  if (format.has_zeros != 0) return search_grid(group, bounds, top, dtype);
  const int middle = top / 2 + 1;
  return {round_to(dtype, largest / static_cast<float>(middle - 1)), middle};
}

void write_numbers(const float* run, OctavoPacking packing, const Grid& grid, std::byte* out) {
  const float inverse = grid.inverse();
  std::array<uint8_t, kRun> numbers = {};
  if (packing == OCTAVO_FP8) {
    for (size_t i = 0; i < kRun; ++i) numbers[i] = to_e4m3(run[i] * inverse);
  } else {
    const float shift = kRounder + static_cast<float>(grid.zero);
    const int32_t base = std::bit_cast<int32_t>(kRounder), top = base + (packing == OCTAVO_INT4 ? 15 : 255);
    for (size_t i = 0; i < kRun; ++i) {
      numbers[i] = static_cast<uint8_t>(std::clamp(std::bit_cast<int32_t>(run[i] * inverse + shift), base, top));
    }
  }
  if (packing == OCTAVO_INT4) {
    for (size_t i = 0; i < kRun / 2; ++i) out[i] = static_cast<std::byte>(numbers[2 * i] | numbers[2 * i + 1] << 4);
  } else {
    std::memcpy(out, numbers.data(), kRun);
  }
}

}  // namespace

std::optional<Recipe> find_recipe(std::string_view name, const OctavoDeviceInfo& device) {
  if (name == "fp8") return Recipe{{OCTAVO_FP8}};
  if (name != "int8" && name != "int4") return std::nullopt;
  if (device.int8_input_group == 0) {
    return Recipe{name == "int8" ? OctavoFormat{OCTAVO_INT8} : OctavoFormat{OCTAVO_INT4, 128, 1}};
  }
  // Such a device scales its sums group by group anyway, and takes off zeros at no cost. It runs small models, much of
  // which is the head.
  constexpr OctavoFormat kInt8 = {OCTAVO_INT8, 32, 1};
  return Recipe{name == "int8" ? kInt8 : OctavoFormat{OCTAVO_INT4, 32, 1}, kInt8};
}

void quantize_row(std::span<const float> row, const OctavoFormat& format, DType dtype, std::byte* out) {
  const OctavoRowLayout layout = octavo_row_layout(format, to_backend(dtype), static_cast<int32_t>(row.size()));
  const size_t width = format.group == 0 ? row.size() : format.group;
  std::fill(out + layout.zeros_at, out + layout.bytes, std::byte{0});
  for (size_t index = 0, first = 0; first < row.size(); ++index, first += width) {
    const std::span<const float> group = row.subspan(first, std::min(width, row.size() - first));
    const Grid grid = choose_grid(group, format, dtype);
    for (size_t run = first; run < first + group.size(); run += kRun) {
      write_numbers(&row[run], format.packing, grid, out + (format.packing == OCTAVO_INT4 ? run / 2 : run));
    }
    convert(&grid.scale, DType::kF32, out + layout.scales_at + index * size_of(dtype), dtype, 1);
    if (format.has_zeros != 0) out[layout.zeros_at + index] = static_cast<std::byte>(grid.zero);
  }
}

}  // namespace octavo
