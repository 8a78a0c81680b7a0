#include "conformance/harness/weight.h"

#include <array>

namespace octavo::conformance {
namespace {

constexpr size_t kBlock = 32;  // Elements that share a scale in MXFP4.

// Large weights repeat themselves, which is quicker. With a prime period no two rows nearby are alike.
template <typename T>
void repeat_to(std::vector<T>& items, size_t count) {
  const size_t period = items.size();
  items.resize(count);
  for (size_t i = period; i < count; i += period) std::copy_n(items.data(), std::min(period, count - i), &items[i]);
}

std::vector<float> random_numbers(size_t count, OctavoDType dtype, float spread, float mean, Random random) {
  std::vector<float> numbers(count);
  for (float& number : numbers) number = mean + spread * random.centred();
  std::vector<float> narrow(count);
  convert(numbers.data(), DType::kF32, narrow.data(), base_dtype(dtype), count);
  convert(narrow.data(), base_dtype(dtype), numbers.data(), DType::kF32, count);
  return numbers;
}

// Scales differ from block to block, and a few are the least that there is.
void fill_mxfp4(Weight& weight, size_t count, float spread, Random random) {
  constexpr std::array kMagnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  const int usual = 127 + std::ilogb(spread / 3);
  for (size_t block = 0; block < count / kBlock; ++block) {
    const int scale = random.between(0, 127) == 0 ? 0 : usual + random.between(-2, 1);
    weight.scales.push_back(scale);
    for (size_t pair = 0; pair < kBlock / 2; ++pair) {
      const int byte = weight.codes.emplace_back(random.between(0, 255));
      for (const int code : {byte % 16, byte / 16})
        weight.data.push_back(std::ldexp(code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8], scale - 127));
    }
  }
}

}  // namespace

void Weight::read(int first_row, int row_count, void* out) const {
  auto* next = static_cast<uint8_t*>(out);
  for (int index = first_row; index < first_row + row_count; ++index) {
    if (packing() == OCTAVO_MXFP4) {
      next = std::copy_n(&codes[start_of(index) / 2], columns / 2, next);
      next = std::copy_n(&scales[start_of(index) / kBlock], columns / kBlock, next);
    } else {
      convert(row(index), DType::kF32, next, base_dtype(dtype), columns);
      next += columns * size_of(base_dtype(dtype));
    }
  }
}

Weight random_weight(int rows, int columns, OctavoDType dtype, float spread, float mean, uint64_t seed) {
  constexpr size_t kPeriod = 262'139;
  const size_t count = static_cast<size_t>(rows) * columns;
  Weight weight{rows, columns, dtype, random_numbers(std::min(count, kPeriod), dtype, spread, mean, Random(seed))};
  repeat_to(weight.data, count);
  return weight;
}

Weight random_stack(int rows, int columns, OctavoDType dtype, OctavoPacking packing, uint64_t seed) {
  Weight weight{rows, columns, dtype, {}, std::min(static_cast<size_t>(rows) * columns, 8191 * kBlock)};
  const float spread = 1 / std::sqrt(static_cast<float>(columns));
  const size_t count = weight.period + columns;
  if (packing == OCTAVO_MXFP4) {
    fill_mxfp4(weight, weight.period, spread, Random(seed));
    repeat_to(weight.codes, count / 2);
    repeat_to(weight.scales, count / kBlock);
  } else {
    weight.data = random_numbers(weight.period, dtype, spread, 0, Random(seed));
  }
  repeat_to(weight.data, count);
  return weight;
}

}  // namespace octavo::conformance
