#include "program/quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "program/e4m3.h"
#include "program/program.h"

namespace octavo {
namespace {

// Every group is a multiple of this, and loops of a fixed length vectorise.
constexpr size_t kRun = 32;

struct Bounds {
  float least = 0;
  float most = 0;
};

// Zero is always within them.
Bounds find_bounds(std::span<const float> group) {
  std::array<float, kRun> least = {}, most = {};
  for (size_t run = 0; run < group.size(); run += kRun) {
    for (size_t i = 0; i < kRun; ++i) {
      least[i] = std::min(least[i], group[run + i]);
      most[i] = std::max(most[i], group[run + i]);
    }
  }
  return {std::ranges::min(least), std::ranges::max(most)};
}

struct Grid {
  float scale = 0;
  int zero = 0;

  float inverse() const { return std::isnormal(scale) ? 1 / scale : 0; }
};

Grid choose_grid(std::span<const float> group, const OctavoFormat& format, DType dtype) {
  const auto [least, most] = find_bounds(group);
  const float largest = std::max(-least, most);
  if (format.packing == OCTAVO_FP8) return {largest / kLargestE4m3};
  const int top = format.packing == OCTAVO_INT4 ? 15 : 255;
  const int middle = top / 2 + 1;
  if (format.has_zeros == 0) return {round_to(dtype, largest / static_cast<float>(middle - 1)), middle};
  Grid grid = {round_to(dtype, (most - least) / static_cast<float>(top))};
  grid.zero = std::clamp(static_cast<int>(std::lround(-least * grid.inverse())), 0, top);
  return grid;
}

void write_numbers(const float* run, OctavoPacking packing, const Grid& grid, std::byte* out) {
  const float inverse = grid.inverse();
  std::array<uint8_t, kRun> numbers = {};
  if (packing == OCTAVO_FP8) {
    for (size_t i = 0; i < kRun; ++i) numbers[i] = to_e4m3(run[i] * inverse);
  } else {
    // The last place of 2^23 is worth 1, so the addition rounds.
    const float shift = 0x1.8p23F + static_cast<float>(grid.zero);
    const int32_t base = std::bit_cast<int32_t>(0x1.8p23F), top = base + (packing == OCTAVO_INT4 ? 15 : 255);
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
  // Such a device scales its sums group by group anyway, and runs small models, much of which is the head.
  constexpr OctavoFormat kInt8 = {OCTAVO_INT8, 64};
  return Recipe{name == "int8" ? kInt8 : OctavoFormat{OCTAVO_INT4, 64, 1}, kInt8};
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
