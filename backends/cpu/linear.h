#pragma once

#include <algorithm>

#include "cpu/device.h"
#include "cpu/range.h"
#include "cpu/weights.h"

namespace octavo::cpu {

// A block of the input stays in the L2 cache while panels of the weight stream past it.
inline constexpr int kBlockRows = 96;

// out = in * transpose(weight) + bias. `bias` may be null.
struct Linear {
  const float* in;
  int rows;
  PackedMatrix weight;
  const float* bias;
  float* out;
  std::byte* rounded;  // Has rounded_row_bytes for each row.
};

// The room that a row of input takes once it is rounded for a weight, or 0 if the weight takes plain inputs.
size_t rounded_row_bytes(const OctavoFormat& format, int columns);

void run_linear(Device& device, const Linear& linear);

// Fills `rounded`, if the weight asks for that.
void round_input(Device& device, const Linear& linear);
// One thread's part of a linear, after round_input: up to kBlockRows rows, and some panels of its columns.
void multiply_block(const Kernels& kernels, const Linear& linear, Range rows, Range panels);

// Shares out the panels of some blocks of rows, calling body(block, panels).
template <typename Body>
void for_panels(ThreadPool& pool, int blocks, int panels, const Body& body) {
  pool.for_ranges(blocks * panels, 1, [&](int begin, int end, int /*thread*/) {
    for (int block = begin / panels; block * panels < end; ++block) {
      body(block, Range{std::max(begin - block * panels, 0), std::min(end - block * panels, panels)});
    }
  });
}

}  // namespace octavo::cpu
