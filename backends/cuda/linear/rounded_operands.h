// Where the operands of a linear that rounds its input lie on the device. Both are RoundedRows.

#pragma once

#include <octavo/backend.h>

#include "cuda/rowwise/rounding.h"

namespace octavo::cuda {

constexpr bool rounds_input(const OctavoWeight& weight) { return weight.format.input != OCTAVO_PLAIN; }

// Such a weight has all its numbers, and then all its scales.
size_t rounded_weight_bytes(const OctavoWeight& weight);
RoundedRows rounded_weight(const OctavoWeight& weight, const void* memory);

// Moves rows, which lie on the device as `read_weight` wrote them, to their places in the weight's memory.
void arrange_rounded_rows(cudaStream_t stream, const OctavoWeight& weight, void* memory, const std::byte* rows,
                          int first_row, int row_count);

// Room for the rounded input of one linear at a time; and with fixed scales for the next one's too, which it may write.
class RoundedInputs {
 public:
  static size_t workspace_bytes(const OctavoProgram& program);

  explicit RoundedInputs(const OctavoProgram& program);

  // A place for the input of a linear with this weight, apart from `in_use`.
  RoundedRows place(const OctavoWeight& weight, const RoundedRows& in_use = {}) const;

 private:
  struct Layout {
    int rows;
    size_t number_bytes;  // For each place.
    int places;
    size_t scale_bytes;

    size_t bytes() const { return places * number_bytes + scale_bytes; }
  };

  static Layout lay_out(const OctavoProgram& program);

  Layout layout_;
  DeviceBuffer<uint8_t> memory_;
};

}  // namespace octavo::cuda
