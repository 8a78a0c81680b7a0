#include "cuda/experts/kernels.h"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 256;

// A block for each tile and some of its visits.
__global__ void __launch_bounds__(kThreads) reorder_kernel(const Groups groups, const Reordering reordering) {
  await_earlier_kernels();
  const Group group = groups.of_tile[blockIdx.x];
  if (group.size == 0) return;
  const int first = (blockIdx.x - group.first_tile) * groups.tile_rows, end = min(first + groups.tile_rows, group.size);
  const float* order = reordering.orders + int64_t{group.expert} * reordering.out_width;
  for (int index = first + blockIdx.y; index < end; index += gridDim.y) {
    const int64_t visit = groups.visits[int64_t{group.expert} * groups.capacity + index];
    const uint16_t* in = static_cast<const uint16_t*>(reordering.in) + visit / reordering.ways * reordering.in_width;
    uint16_t* out = static_cast<uint16_t*>(reordering.out) + visit * reordering.out_width;
#pragma unroll 4
    for (int column = threadIdx.x; column < reordering.out_width; column += kThreads) {
      const auto source = static_cast<int>(__ldg(order + column));
      out[column] = source < 0 ? 0 : in[source];
    }
  }
}

}  // namespace

void reorder(const Queue& queue, const Groups& groups, const Reordering& reordering) {
  const dim3 grid(groups.most_tiles, std::min(groups.tile_rows, kNarrowTileRows));
  launch(queue, reorder_kernel, {.grid = grid, .block = kThreads}, groups, reordering);
}

}  // namespace octavo::cuda
