#include "program/quantized_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "program/program.h"

namespace octavo {
namespace {

constexpr std::array kAwqRows = {0, 2, 4, 6, 1, 3, 5, 7};
constexpr std::array kAwqPlaces = {0, 4, 1, 5, 2, 6, 3, 7};

uint32_t load_word(const std::byte* at) {
  uint32_t word = 0;
  std::memcpy(&word, at, sizeof word);
  return word;
}

uint32_t one_in_each(int bits) { return bits == 4 ? 0x11111111 : 0x01010101; }

// Of a matrix of 8 by 8 half-bytes, by swapping blocks of 4, 2 and 1.
void transpose_nibbles(std::array<uint32_t, 8>& words) {
  constexpr std::array<uint32_t, 5> kLowBlocks = {0, 0x0F0F0F0F, 0x00FF00FF, 0, 0x0000FFFF};
#pragma GCC unroll 3
  for (int size = 4; size > 0; size /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      if ((i & size) != 0) continue;
      const uint32_t difference = (words[i] >> 4 * size ^ words[i + size]) & kLowBlocks[size];
      words[i] ^= difference << 4 * size;
      words[i + size] ^= difference;
    }
  }
}

// Some rows' numbers, each row's in the order of its columns, from a word's start.
class NumberTile {
 public:
  // A line of the cache holds as many of AWQ's rows.
  static constexpr int kMostRows = 128;

  NumberTile(const StoredNumbers& numbers, Interval columns, int most_rows)
      : numbers_(numbers),
        per_word_(32 / numbers.bits),
        first_word_(columns.first / per_word_),
        words_(ceil_div(columns.end(), per_word_) - first_word_),
        buffer_(numbers.order == StoredNumbers::Order::kByRow ? 0 : static_cast<size_t>(words_) * most_rows) {}

  int first_column() const { return first_word_ * per_word_; }

  void load(Interval rows) {
    rows_ = rows;
    if (numbers_.order == StoredNumbers::Order::kGptq) load_gptq();
    if (numbers_.order == StoredNumbers::Order::kAwq) load_awq();
  }

  const uint8_t* row(int index) const {
    if (!buffer_.empty()) return reinterpret_cast<const uint8_t*>(&buffer_[place(index, 0)]);
    return reinterpret_cast<const uint8_t*>(word_at(index, first_word_));
  }

 private:
  size_t place(int row, int word) const { return static_cast<size_t>(row - rows_.first) * words_ + word; }
  const std::byte* word_at(int64_t line, int64_t word) const {
    return numbers_.data + line * numbers_.line_bytes + word * 4;
  }

  // In squares of a cache line each way.
  void load_gptq() {
    constexpr int kSide = 16;
    for (int first = 0; first < words_; first += kSide) {
      const int end = std::min(first + kSide, words_);
      for (int row = rows_.first; row < rows_.end(); ++row) {
        for (int word = first; word < end; ++word)
          buffer_[place(row, word)] = load_word(word_at(first_word_ + word, row));
      }
    }
  }

  void load_awq() {
    for (int word = 0; word < words_; ++word) {
      for (int octet = rows_.first / 8; octet * 8 < rows_.end(); ++octet) {
        std::array<uint32_t, 8> square = {};
        for (int i = 0; i < 8; ++i) square[i] = load_word(word_at(first_column() + 8 * word + i, octet));
        transpose_nibbles(square);
        for (int i = 0; i < 8; ++i) {
          const int row = octet * 8 + kAwqRows[i];
          if (row >= rows_.first && row < rows_.end()) buffer_[place(row, word)] = square[i];
        }
      }
    }
  }

  const StoredNumbers& numbers_;
  int per_word_;
  int first_word_;
  int words_;
  std::vector<uint32_t> buffer_;
  Interval rows_;
};

// The plan's kept columns begin `skip` numbers into `row`.
void arrange_numbers(const uint8_t* row, int skip, int bits, const ColumnPlan& plan, uint8_t* out) {
  const int columns = plan.columns();
  if (plan.order.empty() && skip * bits % 8 == 0) {
    std::memcpy(out, row + skip * bits / 8, static_cast<size_t>(columns) * bits / 8);
    return;
  }
  const auto number = [&](int column) -> int {
    const int kept = plan.order.empty() ? column : plan.order[column];
    const auto at = static_cast<unsigned>(kept + skip);
    return kept < 0 ? 0 : bits == 8 ? row[at] : row[at / 2] >> at % 2 * 4 & 15;
  };
  for (int index = 0; index < columns * bits / 8; ++index) {
    out[index] = static_cast<uint8_t>(bits == 8 ? number(index) : number(2 * index) | number(2 * index + 1) << 4);
  }
}

void flip_signs(uint8_t* numbers, int count) {
  for (int run = 0; run < count; run += kPackedColumns) {
    for (int i = 0; i < kPackedColumns; ++i) numbers[run + i] ^= 0x80;
  }
}

}  // namespace

uint8_t StoredZeros::at(int row, int group) const {
  const std::byte* first = data + group * group_stride;
  const int mask = (1 << bits) - 1;
  if (coding == Coding::kByte) return static_cast<uint8_t>(first[row * word_stride]);
  if (coding == Coding::kSignedByte) return (static_cast<int>(first[row * word_stride]) + mask / 2 + 1) & mask;
  const int per_word = 32 / bits;
  const uint32_t word =
      load_word(first + row / per_word * word_stride) + (coding == Coding::kLessOne ? one_in_each(bits) : 0);
  return word >> bits * (coding == Coding::kAwq ? kAwqPlaces[row % 8] : row % per_word) & mask;
}

bool StoredZeros::are_centred(int rows, int groups) const {
  const int middle = 1 << (bits - 1), per_word = 32 / bits;
  const uint32_t centred = one_in_each(bits) * (coding == Coding::kLessOne ? middle - 1 : middle);
  const int words = coding == Coding::kByte || coding == Coding::kSignedByte ? 0 : rows / per_word;
  for (int group = 0; group < groups; ++group) {
    for (int word = 0; word < words; ++word) {
      if (load_word(data + group * group_stride + word * word_stride) != centred) return false;
    }
    for (int row = words * per_word; row < rows; ++row) {
      if (at(row, group) != middle) return false;
    }
  }
  return true;
}

void QuantizedRows::read(const OctavoFormat& format, DType dtype, Interval rows, std::byte* out) const {
  const OctavoRowLayout layout = octavo_row_layout(format, to_backend(dtype), plan.columns());
  const size_t scale_bytes = size_of(scales.dtype);
  std::vector<std::byte> row_scales(layout.groups * scale_bytes);
  NumberTile tile(numbers, plan.kept, std::min(rows.size, NumberTile::kMostRows));
  for (int row = rows.first; row < rows.end(); ++row, out += layout.bytes) {
    if ((row - rows.first) % NumberTile::kMostRows == 0)
      tile.load({row, std::min(NumberTile::kMostRows, rows.end() - row)});
    auto* const bytes = reinterpret_cast<uint8_t*>(out);
    arrange_numbers(tile.row(row), plan.kept.first - tile.first_column(), numbers.bits, plan, bytes);
    if (numbers.is_signed) flip_signs(bytes, plan.columns());

    std::fill(out + layout.zeros_at, out + layout.bytes, std::byte{0});
    for (int index = 0; const int group : plan.stored_groups) {
      std::memcpy(&row_scales[index * scale_bytes], scales.from(row / block_rows, group).data, scale_bytes);
      if (zeros) bytes[layout.zeros_at + index] = zeros->at(row / block_rows, group);
      ++index;
    }
    convert(row_scales.data(), scales.dtype, out + layout.scales_at, dtype, layout.groups);
  }
}

}  // namespace octavo
