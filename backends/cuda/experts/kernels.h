// The kernels of a mixture of experts, in the order of their launches: `route`, perhaps `reorder`, two grouped
// products, and `combine`.
//
// A row goes `ways` ways: to its chosen experts, best first, and then to the shared ones. Visit row * ways + way has a
// row of its own in each product's output. Which tile computes a visit, and where in it, is left to integer atomics,
// and changes no bit: every kernel feeds a sum's products to the tensor cores 16 at a time, in the order of K.

#pragma once

#include <octavo/backend.h>

#include "cuda/batch.h"
#include "cuda/panels/stack.h"
#include "cuda/support/queue.h"

namespace octavo::cuda {

inline constexpr int kMaxRoutedExperts = 512;
inline constexpr int kMaxChosenExperts = 16;
inline constexpr int kMaxSharedExperts = 16;

// The visits to one expert.
struct alignas(16) Group {
  int32_t expert;
  int32_t size;
  int32_t first_tile;
  int32_t tile_count;
};

// What `route` leaves for the products.
struct Groups {
  int32_t* visits;  // Expert e's start at e * capacity.
  int capacity;
  Group* of_tile;  // Of size 0 after the last tile.
  int most_tiles;
  int tile_rows;  // Visits in a tile.
};

struct Routing {
  int rows;
  int count, shared, chosen;
  bool renormalise;
  const BatchRow* batch_rows;  // A row that pads the step visits no expert.
  const float* scores;
  float* shares;     // Of each visit.
  uint32_t* totals;  // One for each expert and one more. Zero between launches.
  Groups groups;

  constexpr int experts() const { return count + shared; }
  constexpr int ways() const { return chosen + shared; }
};

void route(const Queue& queue, const Routing& routing);

// out[visit] = in[visit / ways], with its columns in its expert's order.
struct Reordering {
  const float* orders;  // Null if there is nothing to do.
  const void* in;
  void* out;
  int ways;
  int in_width;
  int out_width;
};

void reorder(const Queue& queue, const Groups& groups, const Reordering& reordering);

// out[visit] = in[visit / ways] * transpose(its expert's matrix) + its expert's bias, through the gate if there is one.
struct GroupedProduct {
  OctavoDType dtype;
  Stack stack;
  Groups groups;
  int ways;
  float limit;
  const void* in;
  const uint8_t* weight;
  const void* bias;  // May be null.
  void* out;

  constexpr bool gated() const { return stack.halved; }
  constexpr int out_width() const { return gated() ? stack.rows / 2 : stack.rows; }
  constexpr const uint8_t* panel(int expert, int index) const { return weight + stack.panel_offset(expert, index); }
};

// The most rows in a tile: a narrow one, for streaming weights past few rows, and each kind of GPU's wide one.
inline constexpr int kNarrowTileRows = 16;
inline constexpr int kPortableTileRows = 64;
inline constexpr int kHopperTileRows = 128;

// The two products must come one directly after the other, the gated one first.
void multiply_groups_portably(const Queue& queue, const GroupedProduct& product);
void multiply_narrow_groups_on_hopper(const Queue& queue, const GroupedProduct& product);
void multiply_wide_groups_on_hopper(const Queue& queue, const GroupedProduct& product);

// out[row] = the sum, way by way, of share * result; zero for a row that pads the step.
void combine(const Queue& queue, const Routing& routing, OctavoDType dtype, int width, const void* results, void* out);

}  // namespace octavo::cuda
