#include "conformance/harness/weight.h"

#include <array>

#include "base/format.h"

namespace octavo::conformance {
namespace {

// Large weights repeat themselves, which is quicker. With a prime period no two rows nearby are alike.
constexpr size_t kPlainPeriod = 262'139;
constexpr int kPackedPeriod = 251;  // In rows.

constexpr int kFp8Sign = 0x80, kLargestFp8Code = 0x7E;

void repeat_to(std::vector<float>& items, size_t count) {
  const size_t period = items.size();
  items.resize(count);
  for (size_t i = period; i < count; i += period) std::copy_n(items.data(), std::min(period, count - i), &items[i]);
}

std::vector<float> random_numbers(size_t count, OctavoDType dtype, float spread, float mean, Random random) {
  std::vector<float> numbers(count);
  for (float& number : numbers) number = mean + spread * random.centred();
  round_to(dtype, numbers);
  return numbers;
}

int code_count(OctavoPacking packing) { return packing == OCTAVO_MXFP4 || packing == OCTAVO_INT4 ? 16 : 256; }

float decode(OctavoPacking packing, int code, int zero) {
  constexpr std::array kE2M1{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  if (packing == OCTAVO_MXFP4) return code < 8 ? kE2M1[code] : -kE2M1[code - 8];
  if (packing != OCTAVO_FP8) return static_cast<float>(code - zero);
  const int exponent = code / 8 % 16;
  const int steps = exponent == 0 ? code % 8 : (8 + code % 8) << (exponent - 1);
  return static_cast<float>(steps) * (code < kFp8Sign ? 0x1p-9F : -0x1p-9F);
}

// The scale with which random codes keep the spread of a product's input.
float usual_scale(OctavoPacking packing, int columns) {
  const float spread = packing == OCTAVO_MXFP4 ? 3 : packing == OCTAVO_INT4 ? 6 : packing == OCTAVO_INT8 ? 96 : 140;
  return 1 / (spread * std::sqrt(static_cast<float>(columns)));
}

struct Group {
  float scale;
  int zero;  // Unused in a format without zeros.
};

// Writes one group's part of a row, and returns the scale and zero as they are kept.
Group write_group(const OctavoWeight& weight, int index, Group group, uint8_t* row) {
  const OctavoRowLayout layout = octavo_row_layout(weight.format, weight.dtype, weight.columns);
  if (weight.format.packing == OCTAVO_MXFP4) {
    row[layout.scales_at + index] = 127 + std::ilogb(group.scale);
    return {std::ldexp(1.0F, std::ilogb(group.scale)), 0};
  }
  const DType dtype = base_dtype(weight.dtype);
  uint8_t* scale = row + layout.scales_at + index * size_of(dtype);
  convert(&group.scale, DType::kF32, scale, dtype, 1);
  convert(scale, dtype, &group.scale, DType::kF32, 1);
  if (weight.format.has_zeros == 0) return {group.scale, code_count(weight.format.packing) / 2};
  row[layout.zeros_at + index] = group.zero;
  return group;
}

// `group_of` takes a row, and `code_of` a row and a column.
template <typename GroupOf, typename CodeOf>
Weight pack(int rows, int columns, OctavoDType dtype, const OctavoFormat& format, GroupOf group_of, CodeOf code_of) {
  const int distinct = std::min(rows, kPackedPeriod);
  Weight weight{rows, columns, dtype, {}, static_cast<size_t>(distinct) * columns, format};
  const size_t row_bytes = octavo_row_layout(format, weight.view().dtype, columns).bytes;
  const int width = format.packing == OCTAVO_MXFP4 ? 32 : format.group == 0 ? columns : format.group;
  weight.data.reserve(weight.period);
  weight.packed.resize(distinct * row_bytes);
  weight.peaks.resize(distinct);
  for (int row = 0; row < distinct; ++row) {
    uint8_t* bytes = &weight.packed[row * row_bytes];
    for (int first = 0; first < columns; first += width) {
      const Group group = write_group(weight.view(), first / width, group_of(row), bytes);
      for (int column = first; column < std::min(first + width, columns); ++column) {
        const int code = code_of(row, column);
        if (code_count(format.packing) == 16) {
          bytes[column / 2] |= code << column % 2 * 4;
        } else {
          bytes[column] = code;
        }
        weight.data.push_back(decode(format.packing, code, group.zero) * group.scale);
        weight.peaks[row] = std::max(weight.peaks[row], std::abs(weight.data.back()));
      }
    }
  }
  return weight;
}

}  // namespace

void Weight::read(int first_row, int row_count, void* out) const {
  const size_t bytes = octavo_row_layout(format, view().dtype, columns).bytes;
  auto* next = static_cast<uint8_t*>(out);
  for (int index = first_row; index < first_row + row_count; ++index, next += bytes) {
    if (is_packed()) {
      std::copy_n(&packed[start_of(index) / columns * bytes], bytes, next);
    } else {
      convert(row(index), DType::kF32, next, base_dtype(dtype), columns);
    }
  }
}

std::string describe(const OctavoFormat& packed) {
  constexpr std::array kNames{"plain", "MXFP4", "INT4", "INT8", "FP8"};
  if (packed.packing <= OCTAVO_MXFP4) return kNames[packed.packing];
  std::string text = format("{}/{}{}", kNames[packed.packing], packed.group, packed.has_zeros ? " with zeros" : "");
  if (packed.input != OCTAVO_PLAIN) text += format(", inputs {}/{}", kNames[packed.input], packed.input_group);
  return packed.input_scale > 0 ? format("{} scaled by {:.3g}", text, packed.input_scale) : text;
}

void round_to(OctavoDType dtype, std::vector<float>& numbers) {
  std::vector<float> narrow(numbers.size());
  convert(numbers.data(), DType::kF32, narrow.data(), base_dtype(dtype), numbers.size());
  convert(narrow.data(), base_dtype(dtype), numbers.data(), DType::kF32, numbers.size());
}

Weight random_weight(int rows, int columns, OctavoDType dtype, float spread, float mean, uint64_t seed) {
  const size_t count = static_cast<size_t>(rows) * columns;
  Weight weight{rows, columns, dtype, random_numbers(std::min(count, kPlainPeriod), dtype, spread, mean, Random(seed))};
  repeat_to(weight.data, count);
  return weight;
}

Weight random_stack(int rows, int columns, OctavoDType dtype, const OctavoFormat& format, uint64_t seed) {
  Random random(seed);
  const OctavoPacking packing = format.packing;
  if (packing == OCTAVO_PLAIN) {
    const size_t period = std::min(static_cast<size_t>(rows) * columns, kPlainPeriod);
    const float spread = 1 / std::sqrt(static_cast<float>(columns));
    Weight weight{rows, columns, dtype, random_numbers(period, dtype, spread, 0, random), period};
    repeat_to(weight.data, period + columns);
    return weight;
  }
  const auto any_code = [&] { return static_cast<int>(random.bits() & (code_count(packing) - 1)); };
  const float usual = usual_scale(packing, columns);
  const auto group_of = [&](int) -> Group {
    const float scale = usual * std::exp2(0.8F * random.centred() - 0.5F);
    const int draw = random.between(0, 63);
    if (packing == OCTAVO_MXFP4) return {draw == 0 ? 0x1p-127F : scale, 0};
    return {draw == 0 ? 0 : draw < 16 ? -scale : scale, any_code()};
  };
  const auto code_of = [&](int, int) {
    const int code = any_code();
    if (packing != OCTAVO_FP8) return code;
    // Mostly large, as a quantizer makes them, and never NaN.
    return (code & kFp8Sign) | std::min(std::max(code % kFp8Sign, any_code() % kFp8Sign), kLargestFp8Code);
  };
  return pack(rows, columns, dtype, format, group_of, code_of);
}

Weight extreme_weight(int rows, int columns, OctavoDType dtype, const OctavoFormat& format) {
  const bool is_fp8 = format.packing == OCTAVO_FP8;
  const int top = code_count(format.packing) - 1;
  const int middle = top / 2 + 1;
  const int least = is_fp8 ? kFp8Sign | kLargestFp8Code : 0;
  const int greatest = is_fp8 ? kLargestFp8Code : top;
  // A power of two, or equal elements would all be rounded the same way.
  const float scale = std::ldexp(1.0F, std::ilogb(usual_scale(format.packing, columns)));
  Random random(columns);
  const auto group_of = [&](int row) {
    return std::array<Group, 4>{{{scale, top}, {scale, 0}, {scale, middle}, {is_fp8 ? 8192 * scale : scale, middle}}}
        .at(row % 4);
  };
  const auto code_of = [&](int row, int column) {
    if (row % 4 < 3) return (row % 4 == 2 ? column : row) % 2 == 0 ? least : greatest;
    return is_fp8 ? random.between(0, 255) & (kFp8Sign | 7) : middle + random.between(-1, 1);
  };
  return pack(rows, columns, dtype, format, group_of, code_of);
}

}  // namespace octavo::conformance
