#include "cpu/linear.h"

#include <algorithm>

namespace octavo::cpu {
namespace {

// A block of the input stays in the L2 cache while panels of the weight stream past it.
constexpr int kBlockRows = 96;
constexpr int kBlockDepth = 1024;

struct Range {
  int begin, end;
  int size() const { return end - begin; }
};

// Part `index` of `range`, cut into `parts` that differ by one at most.
Range part_of(Range range, int parts, int index) {
  const int size = range.size() / parts, longer = range.size() % parts;
  const int begin = range.begin + index * size + std::min(index, longer);
  return {begin, begin + size + (index < longer ? 1 : 0)};
}

// The kernel writes whole panels, so the last columns of a ragged output go through a buffer.
void multiply_ragged(void (*multiply)(const Product&), Product product, int columns) {
  float buffer[kTileRows][kPanelWidth] = {};
  float* const out = product.out;
  const size_t out_stride = product.out_stride;
  for (int row = 0; row < product.rows; ++row) {
    std::copy_n(product.start + row * product.start_stride, columns, buffer[row]);
  }
  product.start = product.out = buffer[0];
  product.start_stride = product.out_stride = kPanelWidth;
  multiply(product);
  for (int row = 0; row < product.rows; ++row) std::copy_n(buffer[row], columns, out + row * out_stride);
}

void multiply_panel(const Kernels& kernels, const Linear& linear, Range rows, int panel, Range steps) {
  const PackedMatrix& weight = linear.weight;
  const int first_column = panel * kPanelWidth;
  const int columns = std::min(kPanelWidth, weight.rows - first_column);
  const std::byte* strips[kPanelStrips];
  for (int s = 0; s < kPanelStrips; ++s) {
    strips[s] = weight.strip(panel * kPanelStrips + s) + steps.begin * weight.step_bytes();
  }

  Product product = {
      .depth = steps.size(),
      .left_stride = static_cast<size_t>(weight.columns),
      .strips = strips,
      .strip_count = ceil_div(columns, kStripWidth),
      .run_depth = steps.size(),
      .start = linear.bias ? linear.bias + first_column : kZeroRow,
      .out_stride = static_cast<size_t>(weight.rows),
  };
  const int tiles = ceil_div(rows.size(), kTileRows);
  for (int index = 0; index < tiles; ++index) {
    const Range tile = part_of(rows, tiles, index);
    product.rows = tile.size();
    product.left = linear.in + tile.begin * product.left_stride + steps.begin;
    product.out = linear.out + tile.begin * product.out_stride + first_column;
    if (steps.begin > 0) {
      product.start = product.out;
      product.start_stride = product.out_stride;
    }
    // The first tile waits for this panel. The next four each fetch a strip of the next one.
    const bool fetches = index >= 1 && index <= kPanelStrips;
    product.upcoming = fetches ? strips[index - 1] + kPanelStrips * weight.strip_bytes() : strips[0];
    product.upcoming_step = fetches ? 2 * weight.step_bytes() : 0;
    if (columns == kPanelWidth) {
      kernels.multiply[weight.dtype](product);
    } else {
      multiply_ragged(kernels.multiply[weight.dtype], product, columns);
    }
  }
}

void multiply_block(const Kernels& kernels, const Linear& linear, Range rows, Range panels) {
  const int depth = linear.weight.columns;
  const int block_depth = rows.size() <= kTileRows ? depth : round_up(ceil_div(depth, ceil_div(depth, kBlockDepth)), 2);
  for (int step = 0; step < depth; step += block_depth) {
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      multiply_panel(kernels, linear, rows, panel, {step, std::min(step + block_depth, depth)});
    }
  }
}

}  // namespace

void run_linear(Device& device, const Linear& linear) {
  const int blocks = ceil_div(linear.rows, kBlockRows);
  const int block_rows = round_up(ceil_div(linear.rows, std::max(blocks, 1)), kTileRows);
  const int panels = linear.weight.panels();
  device.pool().for_ranges(blocks * panels, 1, [&](int begin, int end, int /*thread*/) {
    for (int block = begin / panels; block * panels < end; ++block) {
      multiply_block(device.kernels(), linear, {block * block_rows, std::min((block + 1) * block_rows, linear.rows)},
                     {std::max(begin - block * panels, 0), std::min(end - block * panels, panels)});
    }
  });
}

}  // namespace octavo::cpu
