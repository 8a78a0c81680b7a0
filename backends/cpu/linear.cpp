#include "cpu/linear.h"

#include <algorithm>

namespace octavo::cpu {
namespace {

// The steps of a packed panel that are widened at once: few enough to stay in the L1 cache.
constexpr int kWidenedDepth = 3 * kRunSteps;

// Some rows of the input, times some steps of one panel of the weight.
struct Piece {
  Range rows;
  int panel;
  Range steps;
  const std::byte* upcoming = nullptr;  // Where the next piece of a plain weight starts.
};

bool takes_pairs(const Kernels& kernels, const PackedMatrix& weight) {
  return kernels.pairs.multiply != nullptr && weight.format.packing == OCTAVO_PLAIN && weight.dtype == OCTAVO_BF16;
}

bool rounds_input(const Kernels& kernels, const PackedMatrix& weight) {
  return takes_pairs(kernels, weight) || weight.format.input != OCTAVO_PLAIN;
}

Blocking blocking_for(const Kernels& kernels, const PackedMatrix& weight) {
  return takes_pairs(kernels, weight) ? kernels.pairs.blocking : kernels.blocking;
}

// A Product's left-hand side, from its first row.
struct Left {
  const float* numbers;
  size_t stride;
  int depth;
  int tile_rows = kTileRows;
};

Left plain_left(const Linear& linear, Range steps) {
  return {linear.in + steps.begin, static_cast<size_t>(linear.weight.columns), steps.size()};
}

Left paired_left(const Kernels& kernels, const Linear& linear, Range steps) {
  return {reinterpret_cast<const float*>(linear.rounded) + steps.begin / 2,
          rounded_row_bytes(linear.weight) / sizeof(Bf16Pair), round_up(steps.size(), kRunSteps) / 2,
          kernels.pairs.blocking.tile_rows};
}

// Kernels write whole panels, so the last columns of a ragged output go through a buffer.
template <typename Multiply>
void multiply_ragged(Product product, int columns, const Multiply& multiply) {
  float buffer[kMostTileRows][kPanelWidth];
  float* const out = product.out;
  const size_t out_stride = product.out_stride;
  for (int row = 0; row < product.rows; ++row) {
    std::copy_n(product.start + row * product.start_stride, columns, buffer[row]);
    std::fill(buffer[row] + columns, buffer[row] + kPanelWidth, 0.0F);
  }
  product.start = product.out = buffer[0];
  product.start_stride = product.out_stride = kPanelWidth;
  multiply(product);
  for (int row = 0; row < product.rows; ++row) std::copy_n(buffer[row], columns, out + row * out_stride);
}

// Aims a product at some of a piece's rows. Past the first steps, it goes on from its own output.
template <typename AnyProduct>
void aim(AnyProduct& product, const Linear& linear, const Piece& piece, Range rows) {
  const int first_column = piece.panel * kPanelWidth;
  const bool goes_on = piece.steps.begin > 0;
  product.rows = rows.size();
  product.out_stride = linear.weight.rows;
  product.out = linear.out + rows.begin * product.out_stride + first_column;
  product.start = goes_on ? product.out : linear.bias ? linear.bias + first_column : kZeroRow;
  product.start_stride = goes_on ? product.out_stride : 0;
}

// Calls multiply(product, tile's index) for each tile. The products lack their right-hand side.
template <typename Multiply>
void for_tiles(const Linear& linear, const Piece& piece, const Left& left, const Multiply& multiply) {
  const PackedMatrix& weight = linear.weight;
  const int first_column = piece.panel * kPanelWidth;
  const int columns = std::min(kPanelWidth, weight.rows - first_column);
  Product product = {
      .depth = left.depth,
      .left_stride = left.stride,
      .strip_count = ceil_div(columns, kStripWidth),
      .run_depth = left.depth,
  };
  const int tiles = ceil_div(piece.rows.size(), left.tile_rows);
  for (int index = 0; index < tiles; ++index) {
    const Range tile = part_of(piece.rows, tiles, index);
    aim(product, linear, piece, tile);
    product.left = left.numbers + tile.begin * left.stride;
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
    strips[s] = weight.panel(piece.panel) + piece.steps.begin * weight.step_bytes() + s * kCacheLine;
  }
  const bool paired = takes_pairs(kernels, weight);
  const Left left = paired ? paired_left(kernels, linear, piece.steps) : plain_left(linear, piece.steps);
  // The tiles share out the fetching of the next piece.
  const size_t tiles = ceil_div(piece.rows.size(), left.tile_rows);
  const size_t upcoming_step = round_up(ceil_div((paired ? 4 : 2) * weight.step_bytes(), tiles), kPanelStrips);
  for_tiles(linear, piece, left, [&](Product& product, int tile) {
    product.strips = strips;
    product.is_panel = true;
    product.upcoming = piece.upcoming + tile * upcoming_step * left.depth / 2;
    product.upcoming_step = upcoming_step;
    (paired ? kernels.pairs.multiply : kernels.multiply[weight.dtype])(product);
  });
}

// One row widens the weights in registers. More share that work through a buffer.
void multiply_widened(const Kernels& kernels, const Linear& linear, const Piece& piece) {
  const WideningKernels& widening = kernels.widening[linear.weight.format.packing];
  PackedSteps weights = {linear.weight.layout(), linear.weight.panel(piece.panel), piece.steps.begin};
  if (piece.rows.size() == 1) {
    return for_tiles(linear, piece, plain_left(linear, piece.steps),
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
    const Range steps = {weights.first, weights.first + depth};
    for_tiles(linear, {piece.rows, piece.panel, steps}, plain_left(linear, steps), [&](Product& product, int /*tile*/) {
      product.strips = strips;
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
      .left_stride = rounded_row_bytes(weight),
      .right = {weight.layout(), weight.panel(piece.panel), piece.steps.begin},
  };
  const int parts = ceil_div(piece.rows.size(), kIntegerRows);
  for (int index = 0; index < parts; ++index) {
    const Range rows = part_of(piece.rows, parts, index);
    aim(product, linear, piece, rows);
    product.left = linear.rounded + rows.begin * product.left_stride;
    integer_kernels(kernels, weight).multiply(product);
  }
}

void multiply_piece(const Kernels& kernels, const Linear& linear, const Piece& piece) {
  const OctavoFormat& format = linear.weight.format;
  if (format.packing == OCTAVO_PLAIN) return multiply_plain(kernels, linear, piece);
  (format.input == OCTAVO_PLAIN ? multiply_widened : multiply_rounded)(kernels, linear, piece);
}

// Whether so few rows mostly wait for memory: one tile, or two that each take a plain panel in one pass.
bool streams(const PackedMatrix& weight, const Blocking& blocking, int rows) {
  return rows <= blocking.tile_rows || (weight.format.packing == OCTAVO_PLAIN && rows <= 2 * blocking.one_pass_rows);
}

// If the rows need several passes over a plain panel, they take a little at a time and fetch more meanwhile. Two tiles
// take so little that the second finds it in the L1 cache; one takes more if it has many sums to put aside each time.
void stream_panel(const Kernels& kernels, const Linear& linear, const Blocking& blocking, Range rows, int panel) {
  const PackedMatrix& weight = linear.weight;
  const int depth = weight.columns;
  // With more arithmetic between its fetches, a product must fetch earlier to keep the memory busy.
  const std::byte* const ahead = weight.panel(panel) + (rows.size() == 1 ? 1 : 2) * kLookAhead;
  if (weight.format.packing != OCTAVO_PLAIN || rows.size() <= blocking.one_pass_rows) {
    return multiply_piece(kernels, linear, {rows, panel, {0, depth}, ahead});
  }
  const bool has_two_tiles = rows.size() > blocking.tile_rows;
  const int piece_depth = has_two_tiles ? 64 : rows.size() <= kTileRows ? 128 : 512;
  const std::byte* const upcoming = has_two_tiles ? ahead : weight.panel(panel);
  for (int step = 0; step < depth; step += piece_depth) {
    const int end = std::min(step + piece_depth, depth);
    multiply_plain(kernels, linear, {rows, panel, {step, end}, upcoming + end * weight.step_bytes()});
  }
}

void multiply_in_blocks(const Kernels& kernels, const Linear& linear, const Blocking& blocking, Range rows,
                        Range panels) {
  const PackedMatrix& weight = linear.weight;
  const bool packed = weight.format.packing != OCTAVO_PLAIN;
  const int depth = weight.columns;
  const int block_depth =
      round_up(ceil_div(depth, ceil_div(depth, blocking.depth)), packed ? kWidenedDepth : kRunSteps);
  const auto at = [&](int panel, int step) {
    return packed ? nullptr : weight.panel(panel) + step * weight.step_bytes();
  };
  for (int step = 0; step < depth; step += block_depth) {
    const int end = std::min(step + block_depth, depth);
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      const bool turns = panel + 1 == panels.end && end < depth;
      multiply_piece(kernels, linear, {rows, panel, {step, end}, turns ? at(panels.begin, end) : at(panel + 1, step)});
    }
  }
}

}  // namespace

void round_row(const Kernels& kernels, const Linear& linear, size_t row) {
  const PackedMatrix& weight = linear.weight;
  if (!rounds_input(kernels, weight)) return;
  const float* const in = linear.in + row * weight.columns;
  std::byte* const out = linear.rounded + row * rounded_row_bytes(weight);
  if (takes_pairs(kernels, weight)) return kernels.pairs.round(in, weight.columns, reinterpret_cast<float*>(out));
  integer_kernels(kernels, weight).round(in, weight.columns, weight.format, out);
}

void round_input(Device& device, const Linear& linear) {
  if (!rounds_input(device.kernels(), linear.weight)) return;
  device.pool().for_rows(linear.rows, linear.weight.columns,
                         [&](size_t row) { round_row(device.kernels(), linear, row); });
}

void multiply_block(const Kernels& kernels, const Linear& linear, Range rows, Range panels) {
  const Blocking blocking = blocking_for(kernels, linear.weight);
  if (!streams(linear.weight, blocking, rows.size()))
    return multiply_in_blocks(kernels, linear, blocking, rows, panels);
  for (int panel = panels.begin; panel < panels.end; ++panel) stream_panel(kernels, linear, blocking, rows, panel);
}

void multiply_all(Device& device, const Linear& linear) {
  const Blocking blocking = blocking_for(device.kernels(), linear.weight);
  const int blocks = ceil_div(linear.rows, blocking.rows);
  const int block_rows = round_up(ceil_div(linear.rows, std::max(blocks, 1)), blocking.tile_rows);
  for_panels(device.pool(), blocks, linear.weight.panels(), [&](int block, Range panels, int /*thread*/) {
    const Range rows = {block * block_rows, std::min((block + 1) * block_rows, linear.rows)};
    multiply_block(device.kernels(), linear, rows, panels);
  });
}

void run_linear(Device& device, const Linear& linear) {
  round_input(device, linear);
  multiply_all(device, linear);
}

}  // namespace octavo::cpu
