#include "cpu/linear.h"

#include <algorithm>

namespace octavo::cpu {
namespace {

constexpr int kBlockDepth = 1024;
// The steps of an MXFP4 panel that are widened at once: few enough to stay in the L1 cache.
constexpr int kWidenedDepth = 3 * Mxfp4Block::kSteps;

// Some steps of one panel of a weight, and the kernel that reads them.
struct Panel {
  int index;
  Range steps;
  void (*multiply)(const Product&);
  const std::byte* strips[kPanelStrips];
  bool prefetches_next = false;
};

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

void multiply_panel(const Linear& linear, Range rows, const Panel& panel) {
  const PackedMatrix& weight = linear.weight;
  const Range steps = panel.steps;
  const int first_column = panel.index * kPanelWidth;
  const int columns = std::min(kPanelWidth, weight.rows - first_column);
  Product product = {
      .depth = steps.size(),
      .left_stride = static_cast<size_t>(weight.columns),
      .strips = panel.strips,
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
    const bool fetches = panel.prefetches_next && index >= 1 && index <= kPanelStrips;
    product.upcoming = fetches ? panel.strips[index - 1] + weight.panel_bytes() : panel.strips[0];
    product.upcoming_step = fetches ? 2 * weight.step_bytes() : 0;
    if (columns == kPanelWidth) {
      panel.multiply(product);
    } else {
      multiply_ragged(panel.multiply, product, columns);
    }
  }
}

void multiply_plain(const Kernels& kernels, const Linear& linear, Range rows, int index, Range steps) {
  const PackedMatrix& weight = linear.weight;
  Panel panel = {.index = index, .steps = steps, .multiply = kernels.multiply[weight.dtype], .prefetches_next = true};
  for (int s = 0; s < kPanelStrips; ++s) {
    panel.strips[s] = weight.strip(index * kPanelStrips + s) + steps.begin * weight.step_bytes();
  }
  multiply_panel(linear, rows, panel);
}

// One row widens the weights in registers. More share that work through a buffer.
void multiply_mxfp4(const Kernels& kernels, const Linear& linear, Range rows, int index, Range steps) {
  const auto blocks_from = [&](int step) { return linear.weight.blocks(index) + step / Mxfp4Block::kSteps; };
  if (rows.size() == 1) {
    const auto* const blocks = reinterpret_cast<const std::byte*>(blocks_from(steps.begin));
    return multiply_panel(linear, rows, {index, steps, kernels.multiply_mxfp4_row, {blocks}});
  }
  alignas(64) float widened[kWidenedDepth * kPanelWidth];
  for (int step = steps.begin; step < steps.end; step += kWidenedDepth) {
    const int depth = std::min(kWidenedDepth, steps.end - step);
    kernels.widen_mxfp4(blocks_from(step), depth, widened);
    Panel panel = {.index = index, .steps = {step, step + depth}, .multiply = kernels.multiply[OCTAVO_F32]};
    for (int s = 0; s < kPanelStrips; ++s) {
      panel.strips[s] = reinterpret_cast<const std::byte*>(widened + s * depth * kStripWidth);
    }
    multiply_panel(linear, rows, panel);
  }
}

}  // namespace

void multiply_block(const Kernels& kernels, const Linear& linear, Range rows, Range panels) {
  const bool packed = linear.weight.packing == OCTAVO_MXFP4;
  const int depth = linear.weight.columns;
  const int parts = rows.size() <= kTileRows ? 1 : ceil_div(depth, kBlockDepth);
  const int block_depth = round_up(ceil_div(depth, parts), packed ? kWidenedDepth : 2);
  for (int step = 0; step < depth; step += block_depth) {
    const Range steps = {step, std::min(step + block_depth, depth)};
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      (packed ? multiply_mxfp4 : multiply_plain)(kernels, linear, rows, panel, steps);
    }
  }
}

void run_linear(Device& device, const Linear& linear) {
  const int blocks = ceil_div(linear.rows, kBlockRows);
  const int block_rows = round_up(ceil_div(linear.rows, std::max(blocks, 1)), kTileRows);
  for_panels(device.pool(), blocks, linear.weight.panels(), [&](int block, Range panels) {
    const Range rows = {block * block_rows, std::min((block + 1) * block_rows, linear.rows)};
    multiply_block(device.kernels(), linear, rows, panels);
  });
}

}  // namespace octavo::cpu
