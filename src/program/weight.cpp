#include "program/weight.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"

namespace octavo {
namespace {

constexpr size_t kPoolStarts = 1 << 16;
constexpr int kRunLength = 256;
// 2^-7, which gives random E2M1 numbers about RandomRows::kDeviation.
constexpr int kRandomScale = 127 - 7;
constexpr int kTransposedTile = 64;

// Some rows of a part, and where they go.
struct Target {
  const Weight& weight;
  int first_row;
  int row_count;
  std::byte* out;

  std::byte* row(int index) const { return out + index * weight.row_bytes(); }
};

void read_rows(const StoredRows& rows, const Target& target) {
  const Weight& weight = target.weight;
  // In a transposed view each column is on a cache line of its own, which the next rows need too.
  const int tile = rows.column_stride == 1 ? weight.columns : kTransposedTile;
  for (int column = 0; column < weight.columns; column += tile) {
    for (int row = 0; row < target.row_count; ++row) {
      convert(rows.from(target.first_row + row, column).data, rows.dtype,
              target.row(row) + column * size_of(weight.dtype), weight.dtype, std::min(tile, weight.columns - column),
              rows.column_stride);
    }
  }
}

void read_rows(const PackedRows& rows, const Target& target) {
  const size_t numbers = target.weight.columns / 2;
  const size_t scales = target.weight.columns / kMxfp4Block;
  for (int row = 0; row < target.row_count; ++row) {
    const size_t stored_row = static_cast<size_t>(target.first_row + row) * rows.step;
    std::memcpy(target.row(row), rows.numbers + stored_row * numbers, numbers);
    std::memcpy(target.row(row) + numbers, rows.scales + stored_row * scales, scales);
  }
}

void read_rows(const ComputedRows& rows, const Target& target) {
  const size_t columns = target.weight.columns;
  convert(&rows.values[target.first_row * columns], DType::kF32, target.out, target.weight.dtype,
          target.row_count * columns);
}

void read_rows(const ConstantRows& rows, const Target& target) {
  const size_t columns = target.weight.columns;
  convert(&rows.value, DType::kF32, target.out, target.weight.dtype, target.row_count * columns, 0);
}

void read_rows(const RandomRows& rows, const Target& target) {
  const Weight& weight = target.weight;
  const bool is_packed = weight.packing == OCTAVO_MXFP4;
  const size_t element = is_packed ? 1 : size_of(weight.dtype);
  const int count = is_packed ? weight.columns / 2 : weight.columns;
  for (int row = 0; row < target.row_count; ++row) {
    const uint64_t row_seed = scramble(rows.seed + target.first_row + row);
    for (int index = 0; index < count; index += kRunLength) {
      const size_t start = scramble(row_seed + index) % kPoolStarts;
      std::memcpy(target.row(row) + index * element, rows.pool->data() + start * element,
                  std::min(kRunLength, count - index) * element);
    }
    if (is_packed) std::memset(target.row(row) + count, kRandomScale, weight.columns / kMxfp4Block);
  }
}

}  // namespace

RandomRows::Pool RandomRows::make_pool(DType dtype, OctavoPacking packing) {
  constexpr size_t kCount = kPoolStarts + kRunLength;
  constexpr float kHalfRange = kDeviation * 1.732F;  // Of a uniform distribution.
  const size_t element = packing == OCTAVO_MXFP4 ? 1 : size_of(dtype);
  auto pool = std::make_shared<std::vector<std::byte>>(kCount * element);
  for (size_t i = 0; i < kCount; ++i) {
    const uint64_t bits = scramble(i + 1) >> 40;
    if (packing == OCTAVO_MXFP4) {
      (*pool)[i] = static_cast<std::byte>(bits);
    } else {
      const float value = (static_cast<float>(bits) * 0x1p-23F - 1) * kHalfRange;
      convert(&value, DType::kF32, &(*pool)[i * element], dtype, 1);
    }
  }
  return pool;
}

int Weight::rows() const {
  int total = 0;
  for (const WeightPart& part : parts) total += part.rows;
  return total;
}

size_t Weight::row_bytes() const {
  return packing == OCTAVO_MXFP4 ? columns / 2 + columns / kMxfp4Block : columns * size_of(dtype);
}

void Weight::read(int first_row, int row_count, std::byte* out) const {
  OCTAVO_CHECK(first_row >= 0 && row_count >= 0);
  for (auto part = parts.begin(); row_count > 0; ++part) {
    OCTAVO_CHECK(part != parts.end());
    if (const int count = std::min(part->rows - first_row, row_count); count > 0) {
      std::visit([&](const auto& source) { read_rows(source, {*this, first_row, count, out}); }, part->source);
      out += count * row_bytes();
      row_count -= count;
    }
    first_row = std::max(first_row - part->rows, 0);
  }
}

}  // namespace octavo
