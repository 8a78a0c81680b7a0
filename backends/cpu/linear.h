#pragma once

#include <algorithm>

#include "cpu/device.h"
#include "cpu/range.h"
#include "cpu/weights.h"

namespace octavo::cpu {

// out = in * transpose(weight) + bias. `bias` may be null.
struct Linear {
  const float* in;
  int rows;
  PackedMatrix weight;
  const float* bias;
  float* out;
  std::byte* rounded;  // Has rounded_row_bytes for each row.
};

// The room that a row of input takes once it is rounded for a weight, or 0 if no kernel would round it. A Matrix is an
// OctavoWeight or a PackedMatrix.
template <typename Matrix>
size_t rounded_row_bytes(const Matrix& weight) {
  const size_t runs = ceil_div(weight.columns, kRunSteps);
  // An odd number of cache lines, so that neighbouring rows fall into different sets.
  const auto padded = [](size_t bytes) { return round_up(bytes, 64) | 64; };
  if (weight.format.input != OCTAVO_PLAIN) return padded(runs * sizeof(RoundedRun<int16_t>));
  const bool is_bf16 = weight.format.packing == OCTAVO_PLAIN && weight.dtype == OCTAVO_BF16;
  return is_bf16 ? padded(runs * kRunSteps / 2 * sizeof(Bf16Pair)) : 0;
}

void run_linear(Device& device, const Linear& linear);

// These fill `rounded`, if the weight asks for that.
void round_row(const Kernels& kernels, const Linear& linear, size_t row);
void round_input(Device& device, const Linear& linear);

// The rest of a linear, once its input is rounded.
void multiply_all(Device& device, const Linear& linear);
// One thread's part of that: a block of its rows, and some panels of its columns.
void multiply_block(const Kernels& kernels, const Linear& linear, Range rows, Range panels);

// Shares out the panels of some blocks of rows, calling body(block, panels, thread).
template <typename Body>
void for_panels(ThreadPool& pool, int blocks, int panels, const Body& body) {
  pool.for_ranges(blocks * panels, 1, [&](int begin, int end, int thread) {
    for (int block = begin / panels; block * panels < end; ++block) {
      body(block, Range{std::max(begin - block * panels, 0), std::min(end - block * panels, panels)}, thread);
    }
  });
}

}  // namespace octavo::cpu
