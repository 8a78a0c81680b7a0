// A quantized matrix where it lies in a checkpoint, and reading it as a back end takes it.

#pragma once

#include <octavo/backend.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "program/column_plan.h"
#include "program/stored_rows.h"

namespace octavo {

// Unsigned numbers of 4 or 8 bits, as many as fit in a 32-bit word, the first in its lowest bits.
struct StoredNumbers {
  enum class Order : uint8_t {
    kByRow,  // A line of the tensor is a row.
    kGptq,   // A line has a word of neighbouring columns for each row.
    kAwq,    // A line is a column, and a word has the rows 0, 2, 4, 6, 1, 3, 5, 7.
  };

  const std::byte* data = nullptr;
  Order order = Order::kByRow;
  int bits = 8;
  int64_t line_bytes = 0;
  bool is_signed = false;  // Bytes in two's complement, which become unsigned by adding 128.
};

// One for each row and group, in words that hold those of neighbouring rows.
struct StoredZeros {
  enum class Coding : uint8_t {
    kPlain,
    kLessOne,     // GPTQ's first format, which subtracts 1 from each, borrowing from the next.
    kAwq,         // In AWQ's order of rows.
    kByte,        // A byte for a word.
    kSignedByte,  // The same, centred on 0.
  };

  const std::byte* data = nullptr;
  Coding coding = Coding::kPlain;
  int bits = 8;
  int64_t word_stride = 0;  // Both in bytes.
  int64_t group_stride = 0;

  uint8_t at(int row, int group) const;
  // Whether all are in the middle of their range, as they are without zeros.
  bool are_centred(int rows, int groups) const;
};

struct QuantizedRows {
  StoredNumbers numbers;
  StoredRows scales;   // A row for each block of rows, and a column for each group.
  int block_rows = 1;  // Of the scales and the zeros.
  std::optional<StoredZeros> zeros;
  ColumnPlan plan;

  // `format` must be what the other members imply. The scales are written in `dtype`.
  void read(const OctavoFormat& format, DType dtype, Interval rows, std::byte* out) const;
};

}  // namespace octavo
