#include "program/weight.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"

namespace octavo {
namespace {

constexpr size_t kPoolStarts = 1 << 16;
constexpr int kRunLength = 256;

void read_row(const StoredRows& rows, int row, const Weight& weight, std::byte* out) {
  convert(rows.data + row * rows.row_stride * size_of(rows.dtype), rows.dtype, out, weight.dtype, weight.columns,
          rows.column_stride);
}

void read_row(const ComputedRows& rows, int row, const Weight& weight, std::byte* out) {
  convert(&rows.values[static_cast<size_t>(row) * weight.columns], DType::kF32, out, weight.dtype, weight.columns);
}

void read_row(const RandomRows& rows, int row, const Weight& weight, std::byte* out) {
  const size_t element = size_of(weight.dtype);
  const uint64_t row_seed = scramble(rows.seed + row);
  for (int column = 0; column < weight.columns; column += kRunLength) {
    const size_t start = scramble(row_seed + column) % kPoolStarts;
    std::memcpy(out + column * element, rows.pool->data() + start * element,
                std::min(kRunLength, weight.columns - column) * element);
  }
}

}  // namespace

std::shared_ptr<const std::vector<std::byte>> RandomRows::make_pool(DType dtype) {
  constexpr float kHalfRange = 0.02F * 1.732F;
  std::vector<float> values(kPoolStarts + kRunLength);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = (static_cast<float>(scramble(i + 1) >> 40) * 0x1p-23F - 1) * kHalfRange;
  }
  auto pool = std::make_shared<std::vector<std::byte>>(values.size() * size_of(dtype));
  convert(values.data(), DType::kF32, pool->data(), dtype, values.size());
  return pool;
}

int Weight::rows() const {
  int total = 0;
  for (const WeightPart& part : parts) total += part.rows;
  return total;
}

void Weight::read(int first_row, int row_count, std::byte* out) const {
  OCTAVO_CHECK(first_row >= 0 && row_count >= 0 && first_row + row_count <= rows());
  auto part = parts.begin();
  for (int row = first_row; row_count > 0; ++row, --row_count, out += columns * size_of(dtype)) {
    for (; row >= part->rows; ++part) row -= part->rows;
    std::visit([&](const auto& source) { read_row(source, row, *this, out); }, part->source);
  }
}

}  // namespace octavo
