// Matrix products. Every kernel feeds an output's products to the tensor cores 16 at a time, in the order of K, into
// one F32 sum, and then adds the bias. So all give the same bits, whatever their tiles and the row count.

#pragma once

#include <octavo/backend.h>

#include <array>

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

  constexpr bool gated() const { return epilogue == Epilogue::kSiluGate || epilogue == Epilogue::kGeluGate; }
  constexpr int out_columns() const { return gated() ? columns / 2 : columns; }
};

// Any GPU and shape, but no gate.
void multiply_portably(const Queue& queue, const Product& product);

// Hopper's kernel takes K in slices of this many.
inline constexpr int kSliceDepth = 64;

struct HopperTile {
  int rows;
  int columns;       // Of the weight, so a gate's tile writes half as many.
  int stage_slices;  // Slices in a stage of the pipeline: enough work to hide the stage's barriers.
};

// From the smallest up.
inline constexpr std::array<HopperTile, 8> kHopperTiles = {
    {{64, 32, 4}, {64, 64, 2}, {64, 128, 2}, {128, 64, 2}, {128, 128, 1}, {128, 192, 1}, {128, 224, 1}, {128, 256, 1}}};

struct HopperPlan {
  int tile;          // In kHopperTiles.
  int shared_bytes;  // The pipeline takes as many stages as fit in these; two must.
  bool paired;       // Two blocks, on neighbouring rows, share each load of the weight. Needs one slice a stage.
};

constexpr bool suits_hopper(const Product& product) {
  return product.depth % kSliceDepth == 0 && (product.epilogue == Epilogue::kF32 || product.out_columns() % 8 == 0);
}

void multiply_on_hopper(const Queue& queue, const Product& product, const HopperPlan& plan);

}  // namespace octavo::cuda
