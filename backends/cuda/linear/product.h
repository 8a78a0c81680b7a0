// Matrix products. Every kernel feeds an output's products to the tensor cores 16 at a time, in the order of K, into
// one F32 sum, and then adds the bias. So all give the same bits, whatever their tiles and the row count.
//
// Rounded operands go 32 at a time. The sum of a whole row is multiplied by the weight's scale and then by the input's;
// that of a group is multiplied by the product of the two, and added to those before it. INT8's sums are exact.

#pragma once

#include <octavo/backend.h>

#include <array>

#include "cuda/rowwise/rounding.h"
#include "cuda/support/queue.h"

namespace octavo::cuda {

enum class Epilogue {
  kElement,  // Rounds to the dtype.
  kF32,
  kSiluGate,  // Rounds, and then does what a gated SiLU op would: `out` has half the columns.
  kGeluGate,  // The same with OCTAVO_GELU_TANH.
};

inline constexpr int kReadableRows = 256;

// out (rows x columns) = in (rows x depth) * transpose(weight (columns x depth)) + bias.
struct Product {
  OctavoDType dtype;
  Epilogue epilogue;
  int rows;
  int columns;
  int depth;       // A multiple of 8.
  const void* in;  // Readable, whatever lies there, up to a multiple of kReadableRows.
  const void* weight;
  const void* bias;  // May be null.
  void* out;
  // If these exist, they stand in for `in` and `weight`.
  RoundedRows rounded_in;
  RoundedRows rounded_weight;
  // If these exist, they stand in for the `out` of a gate. They have a fixed scale, and need no padding.
  RoundedRows rounded_out;

  constexpr bool rounded() const { return rounded_in.exist(); }
  constexpr const void* in_rows() const { return rounded() ? rounded_in.numbers : in; }
  constexpr const void* weight_rows() const { return rounded() ? rounded_weight.numbers : weight; }
  constexpr int row_bytes() const { return rounded() ? rounded_width(depth) : 2 * depth; }
  constexpr bool gated() const { return epilogue == Epilogue::kSiluGate || epilogue == Epilogue::kGeluGate; }
  constexpr int out_columns() const { return gated() ? columns / 2 : columns; }
};

// Any GPU and shape, but no gate and no FP8.
void multiply_portably(const Queue& queue, const Product& product);

// Hopper's kernels take K in slices of this many elements, or of a group of rounded ones.
inline constexpr int kSliceDepth = 64;
inline constexpr int kSliceBytes = 2 * kSliceDepth;
static_assert(kSliceBytes == kRoundedGroup);

struct HopperTile {
  int rows;
  int columns;       // Of the weight, so a gate's tile writes half as many.
  int stage_slices;  // Slices in a stage of the pipeline: enough work to hide the stage's barriers.
};

// From the smallest up.
inline constexpr std::array<HopperTile, 8> kHopperTiles = {
    {{64, 32, 4}, {64, 64, 2}, {64, 128, 2}, {128, 64, 2}, {128, 128, 1}, {128, 192, 1}, {128, 224, 1}, {128, 256, 1}}};

// Groups need a second set of sums, for which only the first tiles leave room.
inline constexpr int kGroupedTileCount = 5;
// Only tiles up to this width have the code for rounded operands and 16-bit outputs that are no multiple of 8 wide.
inline constexpr int kRaggedTileColumns = 64;

struct HopperPlan {
  int tile;          // In kHopperTiles.
  int shared_bytes;  // The pipeline takes as many stages as fit in these; two must.
  bool paired;       // Two blocks, on neighbouring rows, share each load of the weight. Needs one slice a stage.
};

constexpr bool suits_hopper(const Product& product) {
  if (product.rounded() && !product.gated()) return true;
  return product.row_bytes() % kSliceBytes == 0 &&
         (product.epilogue == Epilogue::kF32 || product.out_columns() % 8 == 0);
}

constexpr bool suits_tile(const Product& product, int tile) {
  const bool ragged = product.epilogue == Epilogue::kElement && product.columns % 8 != 0;
  if (ragged && kHopperTiles[tile].columns > kRaggedTileColumns) return false;
  return !product.rounded_in.grouped || tile < kGroupedTileCount;
}

void multiply_on_hopper(const Queue& queue, const Product& product, const HopperPlan& plan);
void multiply_rounded_on_hopper(const Queue& queue, const Product& product, const HopperPlan& plan);

}  // namespace octavo::cuda
