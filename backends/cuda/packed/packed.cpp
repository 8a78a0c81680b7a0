#include "cuda/packed/packed.h"

#include <algorithm>
#include <limits>

namespace octavo::cuda {
namespace {

// Changing either of these changes the bits. Shorter segments would slow many rows, which pause after each.
constexpr int kEnoughPanelSegments = 256;
constexpr int kFewestSegmentChunks = 4;

constexpr int kSpareSharedBytes = 6 * 1024;  // For a norm's blocks.

// A narrow tile leaves room for the next product's ring to fill beside it. Blocks that could share a multiprocessor
// with their own kind would, and hold up the rest; but clusters must, or they would not all fit.
int count_shared_bytes(const Gpu& gpu, const PackedTile& tile, int cluster) {
  const int usable = gpu.shared_bytes - kSpareSharedBytes;
  if (tile.rows > kMostNarrowRows) return usable;
  return usable * (cluster == 1 ? 3 : 2) / 5;
}

// Clusters for few rows are small, so that they spread evenly.
int count_most_panels(const PackedTile& tile, int cluster) {
  return cluster > 1 && tile.rows <= kMostFewRows ? 2 : tile.most_panels;
}

// A cluster lies within one of the chip's parts, whose sizes vary: 132 multiprocessors do not hold 32 clusters of 4.
int count_places(const Gpu& gpu, int cluster) {
  return (cluster > 2 ? gpu.sm_count * 10 / 11 : gpu.sm_count) / cluster;
}

// In nanoseconds. Fitted on Hopper.
int64_t estimate_time(const Gpu& gpu, const Product& product, const PackedWeight& weight, const PackedPlan& plan) {
  const int rows = kPackedTiles[plan.tile].rows;
  const int chunk = 130 + plan.panels * (55 + 2 * rows);
  const int chunks = plan.cluster == 1 ? weight.stack.chunks : weight.segment_chunks;
  const int ending = 1000 + rows * plan.panels * (plan.cluster == 1 ? weight.segments : 8);
  const int tiles = ceil_div(product.rows, rows) * ceil_div(weight.stack.panels(), plan.panels);
  return int64_t{ceil_div(tiles, count_places(gpu, plan.cluster))} * (chunks * chunk + ending);
}

PackedPlan plan_for_hopper(const Gpu& gpu, const Product& product, const PackedWeight& weight) {
  PackedPlan best = {};
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int index = 0; index < std::ssize(kPackedTiles); ++index) {
    const PackedTile& tile = kPackedTiles[index];
    for (const int cluster : {tile.folds ? 1 : weight.segments, weight.segments}) {
      for (int panels = 1; panels <= count_most_panels(tile, cluster); ++panels) {
        const PackedPlan plan = {index, panels, cluster, count_shared_bytes(gpu, tile, cluster)};
        if (const int64_t time = estimate_time(gpu, product, weight, plan); time < least) {
          least = time;
          best = plan;
        }
      }
    }
    if (tile.rows >= product.rows) break;
  }
  return best;
}

}  // namespace

PackedWeight PackedWeight::of(const OctavoWeight& weight) {
  const Stack stack = Stack::of_linear(weight);
  int segments = 1;
  while (segments < kMostSegments && segments * stack.panels() < kEnoughPanelSegments &&
         2 * segments * kFewestSegmentChunks <= stack.chunks) {
    segments *= 2;
  }
  return {stack, segments, ceil_div(stack.chunks, segments)};
}

void multiply_packed(const Queue& queue, const Product& product, const PackedWeight& weight) {
  if (queue.gpu.is_hopper()) {
    multiply_packed_on_hopper(queue, product, weight, plan_for_hopper(queue.gpu, product, weight));
    return;
  }
  const int wide_blocks = ceil_div(product.rows, kWidePortableRows) * ceil_div(weight.stack.strips(), kPortableWarps);
  multiply_packed_portably(queue, product, weight,
                           product.rows <= kNarrowPortableRows || 2 * wide_blocks < queue.gpu.sm_count);
}

}  // namespace octavo::cuda
