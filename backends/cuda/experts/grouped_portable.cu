// The grouped product with mma.sync and cp.async, for the GPUs before Hopper. A block does one task.

#include "cuda/experts/grouped.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = kPanelStrips * kWarpSize;

// A warp takes one strip of each panel. A stage holds a chunk of each panel, and then one of the input.
template <typename WeightFormat, int Rows, int Panels, int Stages>
struct Tile {
  using Format = WeightFormat;
  static constexpr int kRows = Rows, kPanels = Panels, kStages = Stages;
  static constexpr int kWeightBytes = Panels * kMostChunkBytes<Format>;

  static constexpr int stage_bytes(int tile_rows) {
    return kWeightBytes + Format::kSlices * tile_rows * kInputRowBytes;
  }
};

// With few rows, only a deep ring keeps enough bytes on their way from memory.
template <typename Format>
using NarrowTile = Tile<Format, kNarrowTileRows, 1, std::is_same_v<Format, Mxfp4> ? 10 : 4>;
template <typename Format>
using WideTile = Tile<Format, kPortableTileRows, 2, Format::kSlices == 1 ? 3 : 2>;

template <typename Format>
__device__ void fetch_chunk(uint32_t target, const uint8_t* source, int bytes) {
#pragma unroll
  for (int first = 0; first < kMostChunkBytes<Format>; first += 16 * kThreads) {
    const int at = first + 16 * (threadIdx.x % kThreads);
    if (at < bytes) copy_async(target + at, source + at);
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(kThreads) grouped_kernel(const GroupedProduct product) {
  using Format = typename Shape::Format;
  extern __shared__ __align__(128) uint8_t shared[];
  const int tile_rows = product.groups.tile_rows, chunks = product.stack.chunks, bytes = chunk_bytes<Format>(product);
  const auto stage = [&](unsigned chunk) { return shared + chunk % Shape::kStages * Shape::stage_bytes(tile_rows); };

  await_earlier_kernels();
  const Task task = find_task<Shape::kPanels>(product, blockIdx.x);
  if (task.rows == 0) return;
  const Outlet<T, Format, Shape::kRows, Shape::kPanels> outlet(product, task, task.first_panel);
  const Gather<Shape::kRows, kThreads> gather(product, task);
  const uint8_t* panels[Shape::kPanels];
#pragma unroll
  for (int i = 0; i < Shape::kPanels; ++i) {
    panels[i] = product.panel(task.expert, min(task.first_panel + i, product.stack.panels() - 1));
  }

  float sums[Shape::kPanels][Shape::kRows / 2] = {};
#pragma unroll 1
  for (int chunk = 1 - Shape::kStages; chunk < chunks; ++chunk) {
    await_copies<Shape::kStages - 2>();
    __syncthreads();
    if (const int ahead = chunk + Shape::kStages - 1; ahead < chunks) {
      const uint32_t target = shared_address(stage(ahead));
#pragma unroll
      for (int i = 0; i < Shape::kPanels; ++i)
        fetch_chunk<Format>(target + i * bytes, panels[i] + ahead * bytes, bytes);
      gather.template fetch<Format::kSlices>(target + Shape::kWeightBytes, ahead * Format::kSlices,
                                             tile_rows * kInputRowBytes);
    }
    commit_copies();
    if (chunk < 0) continue;
    const uint8_t* strip = stage(chunk) + strip_at<Format>(product, threadIdx.x / kWarpSize);
    const uint32_t input = shared_address(stage(chunk)) + Shape::kWeightBytes;
    if (task.rows <= Shape::kRows / 2) {
      multiply_chunk<T, Format, Shape::kRows / 16>(product.stack.chunk, strip, input, tile_rows, sums);
    } else {
      multiply_chunk<T, Format, Shape::kRows / 8>(product.stack.chunk, strip, input, tile_rows, sums);
    }
  }
  outlet.store(product, sums);
}

template <typename T, typename Shape>
void launch_tasks(const Queue& queue, const GroupedProduct& product) {
  const LaunchShape shape = {.grid = count_tasks(product, Shape::kPanels),
                             .block = kThreads,
                             .shared_bytes = Shape::kStages * Shape::stage_bytes(product.groups.tile_rows)};
  launch(queue, grouped_kernel<T, Shape>, shape, product);
}

}  // namespace

void multiply_groups_portably(const Queue& queue, const GroupedProduct& product) {
  with_types(product.dtype, product.stack.packing, [&]<typename T, typename Format>(T, Format) {
    if (product.groups.tile_rows <= kNarrowTileRows) {
      launch_tasks<T, NarrowTile<Format>>(queue, product);
    } else {
      launch_tasks<T, WideTile<Format>>(queue, product);
    }
  });
}

}  // namespace octavo::cuda
