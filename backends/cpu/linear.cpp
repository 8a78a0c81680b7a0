#include "cpu/linear.h"

#include <algorithm>

namespace octavo::cpu {
namespace {

constexpr int kBlockDepth = 1024;
// The steps of a packed panel that are widened at once: few enough to stay in the L1 cache.
constexpr int kWidenedDepth = 3 * kRunSteps;

// Some rows of the input, times some steps of one panel of the weight.
struct Piece {
  Range rows;
  int panel;
  Range steps;
};

// Kernels write whole panels, so the last columns of a ragged output go through a buffer.
template <typename Multiply>
void multiply_ragged(Product product, int columns, const Multiply& multiply) {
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

// Calls multiply(product, tile's index) for each tile. The products lack their right-hand side.
template <typename Multiply>
void for_tiles(const Linear& linear, const Piece& piece, const Multiply& multiply) {
  const PackedMatrix& weight = linear.weight;
  const Range steps = piece.steps;
  const int first_column = piece.panel * kPanelWidth;
  const int columns = std::min(kPanelWidth, weight.rows - first_column);
  Product product = {
      .depth = steps.size(),
      .left_stride = static_cast<size_t>(weight.columns),
      .strip_count = ceil_div(columns, kStripWidth),
      .run_depth = steps.size(),
      .start = linear.bias ? linear.bias + first_column : kZeroRow,
      .out_stride = static_cast<size_t>(weight.rows),
  };
  const int tiles = ceil_div(piece.rows.size(), kTileRows);
  for (int index = 0; index < tiles; ++index) {
    const Range tile = part_of(piece.rows, tiles, index);
    product.rows = tile.size();
    product.left = linear.in + tile.begin * product.left_stride + steps.begin;
    product.out = linear.out + tile.begin * product.out_stride + first_column;
    if (steps.begin > 0) {
      product.start = product.out;
      product.start_stride = product.out_stride;
    }
    if (columns == kPanelWidth) {
      multiply(product, index);
    } else {
      multiply_ragged(product, columns, [&](Product& whole) { multiply(whole, index); });
    }
  }
}

void multiply_plain(const Kernels& kernels, const Linear& linear, const Piece& piece) {
  const PackedMatrix& weight = linear.weight;
  const std::byte* strips[kPanelStrips];
  for (int s = 0; s < kPanelStrips; ++s) {
    strips[s] = weight.strip(piece.panel * kPanelStrips + s) + piece.steps.begin * weight.step_bytes();
  }
  for_tiles(linear, piece, [&](Product& product, int tile) {
    // The first tile waits for this panel. The next four each fetch a strip of the next one.
    const bool fetches = tile >= 1 && tile <= kPanelStrips;
    product.strips = strips;
    product.upcoming = fetches ? strips[tile - 1] + kPanelStrips * weight.strip_bytes() : strips[0];
    product.upcoming_step = fetches ? 2 * weight.step_bytes() : 0;
    kernels.multiply[weight.dtype](product);
  });
}

// One row widens the weights in registers. More share that work through a buffer.
void multiply_widened(const Kernels& kernels, const Linear& linear, const Piece& piece) {
  const WideningKernels& widening = kernels.widening[linear.weight.format.packing];
  PackedSteps weights = {linear.weight.layout(), linear.weight.panel(piece.panel), piece.steps.begin};
  if (piece.rows.size() == 1) {
    return for_tiles(linear, piece,
                     [&](const Product& product, int /*tile*/) { widening.multiply_row(product, weights); });
  }
  alignas(64) float widened[kWidenedDepth * kPanelWidth];
  for (; weights.first < piece.steps.end; weights.first += kWidenedDepth) {
    const int depth = std::min(kWidenedDepth, piece.steps.end - weights.first);
    widening.widen(weights, depth, widened);
    const std::byte* strips[kPanelStrips];
    for (int s = 0; s < kPanelStrips; ++s) {
      strips[s] = reinterpret_cast<const std::byte*>(widened + s * depth * kStripWidth);
    }
    for_tiles(linear, {piece.rows, piece.panel, {weights.first, weights.first + depth}},
              [&](Product& product, int /*tile*/) {
                product.strips = strips;
                product.upcoming = strips[0];
                kernels.multiply[OCTAVO_F32](product);
              });
  }
}

const IntegerKernels& integer_kernels(const Kernels& kernels, const PackedMatrix& weight) {
  return weight.format.packing == OCTAVO_INT4 ? kernels.int4 : kernels.int8;
}

void multiply_rounded(const Kernels& kernels, const Linear& linear, const Piece& piece) {
  const PackedMatrix& weight = linear.weight;
  const int first_column = piece.panel * kPanelWidth;
  IntegerProduct product = {
      .columns = std::min(kPanelWidth, weight.rows - first_column),
      .depth = piece.steps.size(),
      .left_stride = rounded_row_bytes(weight.format, weight.columns),
      .right = {weight.layout(), weight.panel(piece.panel), piece.steps.begin},
      .start = linear.bias ? linear.bias + first_column : kZeroRow,
      .out_stride = static_cast<size_t>(weight.rows),
  };
  const int parts = ceil_div(piece.rows.size(), kIntegerRows);
  for (int index = 0; index < parts; ++index) {
    const Range rows = part_of(piece.rows, parts, index);
    product.rows = rows.size();
    product.left = linear.rounded + rows.begin * product.left_stride;
    product.out = linear.out + rows.begin * product.out_stride + first_column;
    if (piece.steps.begin > 0) {
      product.start = product.out;
      product.start_stride = product.out_stride;
    }
    integer_kernels(kernels, weight).multiply(product);
  }
}

}  // namespace

size_t rounded_row_bytes(const OctavoFormat& format, int columns) {
  if (format.input == OCTAVO_PLAIN) return 0;
  // An odd number of cache lines, so that neighbouring rows fall into different sets.
  return round_up(columns / kRunSteps * sizeof(RoundedRun<int16_t>), 64) | 64;
}

void round_input(Device& device, const Linear& linear) {
  const PackedMatrix& weight = linear.weight;
  const size_t stride = rounded_row_bytes(weight.format, weight.columns);
  if (stride == 0) return;
  const IntegerKernels& integers = integer_kernels(device.kernels(), weight);
  device.pool().for_rows(linear.rows, weight.columns, [&](size_t row) {
    integers.round(linear.in + row * weight.columns, weight.columns, weight.format, linear.rounded + row * stride);
  });
}

void multiply_block(const Kernels& kernels, const Linear& linear, Range rows, Range panels) {
  const bool packed = linear.weight.format.packing != OCTAVO_PLAIN,
             rounded = linear.weight.format.input != OCTAVO_PLAIN;
  const auto multiply = rounded ? multiply_rounded : packed ? multiply_widened : multiply_plain;
  const int depth = linear.weight.columns;
  const int parts = rows.size() <= kTileRows ? 1 : ceil_div(depth, kBlockDepth);
  const int block_depth = round_up(ceil_div(depth, parts), packed ? kWidenedDepth : 2);
  for (int step = 0; step < depth; step += block_depth) {
    const Range steps = {step, std::min(step + block_depth, depth)};
    for (int panel = panels.begin; panel < panels.end; ++panel) multiply(kernels, linear, {rows, panel, steps});
  }
}

void run_linear(Device& device, const Linear& linear) {
  round_input(device, linear);
  const int blocks = ceil_div(linear.rows, kBlockRows);
  const int block_rows = round_up(ceil_div(linear.rows, std::max(blocks, 1)), kTileRows);
  for_panels(device.pool(), blocks, linear.weight.panels(), [&](int block, Range panels) {
    const Range rows = {block * block_rows, std::min((block + 1) * block_rows, linear.rows)};
    multiply_block(device.kernels(), linear, rows, panels);
  });
}

}  // namespace octavo::cpu
