#include "program/weight.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/error.h"
#include "base/hash.h"
#include "program/e4m3.h"
#include "program/program.h"
#include "program/quantizer.h"

namespace octavo {
namespace {

constexpr size_t kPoolStarts = 1 << 16;
constexpr int kRunLength = 256;
// 2^-7, which gives random E2M1 numbers about RandomRows::kDeviation.
constexpr int kRandomScale = 127 - 7;
constexpr int kTransposedTile = 64;
constexpr float kRandomHalfRange = RandomRows::kDeviation * 1.732F;  // Of a uniform distribution.

OctavoRowLayout layout_of(const Weight& weight) {
  return octavo_row_layout(weight.format, to_backend(weight.dtype), weight.columns);
}

int middle_of(OctavoPacking packing) { return packing == OCTAVO_INT4 ? 8 : 128; }

// Some rows of a part, and where they go.
struct Target {
  const Weight& weight;
  int first_row;
  int row_count;
  std::byte* out;
  size_t row_bytes = weight.row_bytes();

  std::byte* row(int index) const { return out + index * row_bytes; }
};

void read_part(const WeightPart& part, const Target& target);

void convert_rows(const StoredRows& rows, const Target& target) {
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

void read_rows(const StoredRows& rows, const Target& target) {
  const Weight& weight = target.weight;
  if (weight.format.packing == OCTAVO_PLAIN) return convert_rows(rows, target);
  const Weight plain = {.columns = weight.columns};
  const size_t columns = weight.columns;
  const int tile = rows.column_stride == 1 ? 1 : kTransposedTile;
  std::vector<float> values(std::min(tile, target.row_count) * columns);
  for (int first = 0; first < target.row_count; first += tile) {
    const int count = std::min(tile, target.row_count - first);
    convert_rows(rows, {plain, target.first_row + first, count, reinterpret_cast<std::byte*>(values.data())});
    for (int row = 0; row < count; ++row) {
      quantize_row({&values[row * columns], columns}, weight.format, weight.dtype, target.row(first + row));
    }
  }
}

void read_rows(const std::shared_ptr<const QuantizedRows>& rows, const Target& target) {
  rows->read(target.weight.format, target.weight.dtype, {target.first_row, target.row_count}, target.out);
}

void read_rows(const CutRows& rows, const Target& target) {
  const Weight& whole = *rows.whole;
  const OctavoRowLayout layout = layout_of(whole);
  const auto stride = static_cast<int64_t>(layout.bytes);
  std::vector<std::byte> buffer(target.row_count * layout.bytes);
  whole.read(target.first_row, target.row_count, buffer.data());
  const int bits = whole.format.packing == OCTAVO_INT4 ? 4 : 8;
  QuantizedRows view = {
      .numbers = {buffer.data(), StoredNumbers::Order::kByRow, bits, stride},
      .scales = {&buffer[layout.scales_at], whole.dtype, static_cast<int64_t>(layout.bytes / size_of(whole.dtype))},
      .plan = *rows.plan};
  if (whole.format.has_zeros != 0) view.zeros = {&buffer[layout.zeros_at], StoredZeros::Coding::kByte, bits, stride, 1};
  view.read(target.weight.format, target.weight.dtype, {0, target.row_count}, target.out);
}

void read_rows(const ReorderedRows& rows, const Target& target) {
  for (int row = 0; row < target.row_count; ++row) {
    const int source = (*rows.order)[target.first_row + row];
    if (source < 0) {
      std::memset(target.row(row), 0, target.row_bytes);
    } else {
      read_part(*rows.part, {target.weight, source, 1, target.row(row)});
    }
  }
}

void read_rows(const Mxfp4Rows& rows, const Target& target) {
  const size_t numbers = target.weight.columns / 2;
  const size_t scales = target.weight.columns / kMxfp4Block;
  for (int row = 0; row < target.row_count; ++row) {
    const size_t stored_row = static_cast<size_t>(target.first_row + row) * rows.step;
    std::memcpy(target.row(row), rows.numbers + stored_row * (rows.stored_columns / 2), numbers);
    std::memcpy(target.row(row) + numbers, rows.scales + stored_row * (rows.stored_columns / kMxfp4Block), scales);
  }
}

void read_rows(const ComputedRows& rows, const Target& target) {
  const size_t columns = target.weight.columns;
  convert(&rows.values[target.first_row * columns], DType::kF32, target.out, target.weight.dtype,
          target.row_count * columns);
}

void read_rows(const ConstantRows& rows, const Target& target) {
  if (rows.value == 0) {
    std::memset(target.out, 0, target.row_count * target.row_bytes);
    return;
  }
  const size_t columns = target.weight.columns;
  convert(&rows.value, DType::kF32, target.out, target.weight.dtype, target.row_count * columns, 0);
}

// What follows the numbers in every made-up row of a packed weight.
std::vector<std::byte> random_scales(const Weight& weight) {
  const OctavoRowLayout layout = layout_of(weight);
  const OctavoPacking packing = weight.format.packing;
  std::vector<std::byte> tail(layout.bytes - layout.scales_at,
                              static_cast<std::byte>(packing == OCTAVO_MXFP4 ? kRandomScale : middle_of(packing)));
  const float scale =
      kRandomHalfRange / (packing == OCTAVO_FP8 ? kLargestE4m3 : static_cast<float>(middle_of(packing)) - 0.5F);
  if (packing != OCTAVO_MXFP4) convert(&scale, DType::kF32, tail.data(), weight.dtype, layout.groups, 0);
  return tail;
}

void read_rows(const RandomRows& rows, const Target& target) {
  const Weight& weight = target.weight;
  const bool is_packed = weight.format.packing != OCTAVO_PLAIN;
  const size_t element = is_packed ? 1 : size_of(weight.dtype);
  const int count = is_packed ? static_cast<int>(layout_of(weight).scales_at) : weight.columns;
  const std::vector<std::byte> tail = is_packed ? random_scales(weight) : std::vector<std::byte>();
  for (int row = 0; row < target.row_count; ++row) {
    const uint64_t row_seed = scramble(rows.seed + target.first_row + row);
    for (int index = 0; index < count; index += kRunLength) {
      const size_t start = scramble(row_seed + index) % kPoolStarts;
      std::memcpy(target.row(row) + index * element, rows.pool->data() + start * element,
                  std::min(kRunLength, count - index) * element);
    }
    std::ranges::copy(tail, target.row(row) + count * element);
  }
}

void read_part(const WeightPart& part, const Target& target) {
  const Target shifted = {target.weight, part.first + target.first_row, target.row_count, target.out};
  std::visit([&](const auto& source) { read_rows(source, shifted); }, part.source);
}

// From 24 random bits. Integers leave out 0, so as to be centred.
uint8_t random_byte(OctavoPacking packing, uint64_t bits) {
  if (packing == OCTAVO_FP8) return to_e4m3((static_cast<float>(bits) * 0x1p-23F - 1) * kLargestE4m3);
  if (packing == OCTAVO_INT4) return (1 + bits % 15) | (1 + bits / 15 % 15) << 4;
  return packing == OCTAVO_INT8 ? 1 + bits % 255 : bits;
}

}  // namespace

RandomRows::Pool RandomRows::make_pool(DType dtype, OctavoPacking packing) {
  constexpr size_t kCount = kPoolStarts + kRunLength;
  const size_t element = packing == OCTAVO_PLAIN ? size_of(dtype) : 1;
  auto pool = std::make_shared<std::vector<std::byte>>(kCount * element);
  for (size_t i = 0; i < kCount; ++i) {
    const uint64_t bits = scramble(i + 1) >> 40;
    if (packing == OCTAVO_PLAIN) {
      const float value = (static_cast<float>(bits) * 0x1p-23F - 1) * kRandomHalfRange;
      convert(&value, DType::kF32, &(*pool)[i * element], dtype, 1);
    } else {
      (*pool)[i] = static_cast<std::byte>(random_byte(packing, bits));
    }
  }
  return pool;
}

int Weight::rows() const {
  int total = 0;
  for (const WeightPart& part : parts) total += part.rows;
  return total;
}

size_t Weight::row_bytes() const { return layout_of(*this).bytes; }

void Weight::read(int first_row, int row_count, std::byte* out) const {
  OCTAVO_CHECK(first_row >= 0 && row_count >= 0);
  for (auto part = parts.begin(); row_count > 0; ++part) {
    OCTAVO_CHECK(part != parts.end());
    if (const int count = std::min(part->rows - first_row, row_count); count > 0) {
      read_part(*part, {*this, first_row, count, out});
      out += count * row_bytes();
      row_count -= count;
    }
    first_row = std::max(first_row - part->rows, 0);
  }
}

std::vector<float> Weight::elements() const {
  const OctavoRowLayout layout = layout_of(*this);
  std::vector<uint8_t> stored(bytes());
  read(0, rows(), reinterpret_cast<std::byte*>(stored.data()));
  std::vector<float> scales(layout.groups), values;
  for (const uint8_t* row = stored.data(); row != stored.data() + stored.size(); row += layout.bytes) {
    convert(row + layout.scales_at, dtype, scales.data(), DType::kF32, scales.size());
    for (int column = 0; column < columns; ++column) {
      const int group = format.group == 0 ? 0 : column / format.group;
      const uint8_t number = format.packing == OCTAVO_INT4 ? row[column / 2] >> column % 2 * 4 & 15 : row[column];
      const int zero = format.has_zeros != 0 ? row[layout.zeros_at + group] : middle_of(format.packing);
      values.push_back(scales[group] *
                       (format.packing == OCTAVO_FP8 ? from_e4m3(number) : static_cast<float>(number - zero)));
    }
  }
  return values;
}

bool Weight::is_like(const Weight& other) const {
  const auto form = [](const Weight& weight) {
    const auto& [packing, group, has_zeros, input, input_group, input_scale] = weight.format;
    return std::tuple(weight.dtype, weight.columns, packing, group, has_zeros, input, input_group, input_scale);
  };
  return form(*this) == form(other);
}

}  // namespace octavo
