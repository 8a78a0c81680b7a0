// The grouped product on Hopper for few rows, where all that counts is to keep the memory busy. A block does one task
// of one panel: one warp streams the weight, another gathers the input, and four multiply a strip each.
//
// The gated product admits the other only once `route` has ended. So that one knows its experts from the start, and
// fills its rings with weights, beside the gated one's blocks, while it waits for its input.

#include <algorithm>

#include "cuda/experts/grouped.cuh"
#include "cuda/experts/ring.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = (kPanelStrips + 2) * kWarpSize;
constexpr int kFirstStageAt = 256;
constexpr int kMaxStages = kFirstStageAt / Ring::kBarrierBytes;
// Five blocks fit in a multiprocessor: for one row, all of both products'.
constexpr int kRingBytes = 44 * 1024;
// With this much of its panel left to ask for, a gated block admits the other product, whose loads then follow on.
constexpr int kAdmittingBytes = 56 * 1024;

// A stage holds its slices of the panel, and then those of the input.
template <typename Format>
struct Stage {
  static constexpr int kSlices = std::is_same_v<Format, Plain> ? 1 : 5;
  static constexpr int kWeightBytes = kSlices * Format::kSliceBytes;

  static constexpr int bytes(int tile_rows) { return kWeightBytes + kSlices * tile_rows * kInputRowBytes; }
  static constexpr int input_at(int slice, int tile_rows) { return kWeightBytes + slice * tile_rows * kInputRowBytes; }
};

// Calls `visit(first slice, slices)` at each stage in turn.
template <typename Format, typename Visit>
__device__ void for_each_stage(const GroupedProduct& product, Ring& ring, const Visit& visit) {
  constexpr int kSlices = Stage<Format>::kSlices;
  const int slices = product.stack.slices();
#pragma unroll 1
  for (int first = 0; first < slices; first += kSlices) {
    visit(first, kSlices == 1 ? 1 : min(kSlices, slices - first));
    ring.advance();
  }
}

template <typename Format>
__device__ void stream_weight(const GroupedProduct& product, const Task& task, Ring ring) {
  const uint8_t* panel = product.panel(task.expert, task.first_panel);
  for_each_stage<Format>(product, ring, [&](int first, int slices) {
    ring.await_emptied();
    if ((product.stack.slices() - first) * Format::kSliceBytes <= kAdmittingBytes) admit_next_kernel();
    barrier_arrive_expecting(ring.filled(), slices * Format::kSliceBytes);
    copy_bulk(shared_address(ring.data()), panel + first * Format::kSliceBytes, slices * Format::kSliceBytes,
              ring.filled(), Eviction::kFirst);
  });
}

template <typename Format>
__device__ void stream_input(const GroupedProduct& product, const Task& task, Ring ring) {
  const Gather<kNarrowTileRows, kWarpSize> gather(product, task);
  await_earlier_kernels();
  for_each_stage<Format>(product, ring, [&](int first, int) {
    ring.await_emptied();
    gather.fetch<Stage<Format>::kSlices>(shared_address(ring.data()) + Stage<Format>::kWeightBytes, first,
                                         product.groups.tile_rows * kInputRowBytes);
    ring.arrive_after_copies();
  });
  finish_copies();
}

// Only for the task's first `Rows` rows.
template <typename T, typename Format, int Rows>
__device__ void multiply_task(const GroupedProduct& product, const Task& task, Ring ring) {
  const Outlet<T, Format, Rows, 1> outlet(product, task, task.first_panel);
  const int tile_rows = product.groups.tile_rows;
  float sums[1][Rows / 2] = {};
  const auto multiply = [&](int i) {
    const uint32_t input = shared_address(ring.data()) + Stage<Format>::input_at(i, tile_rows);
    multiply_slice<T, Format, Rows / 8>(ring.data() + i * Format::kSliceBytes, input, tile_rows, sums);
  };
  await_earlier_kernels();
  for_each_stage<Format>(product, ring, [&](int, int slices) {
    ring.await_filled();
    if (slices == Stage<Format>::kSlices) {
#pragma unroll
      for (int i = 0; i < Stage<Format>::kSlices; ++i) multiply(i);
    } else {
#pragma unroll 1
      for (int i = 0; i < slices; ++i) multiply(i);
    }
    fence_async();
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) barrier_arrive(ring.emptied());
  });
  outlet.store(product, sums);
}

template <typename T, typename Format>
__global__ void __launch_bounds__(kThreads, 5)
    narrow_kernel(const __grid_constant__ GroupedProduct product, int stages) {
  extern __shared__ __align__(128) uint8_t shared[];
  // Shuffles tell the compiler that a warp's lanes agree, and keep it from working out the address at every stage.
  const auto agreed = [](uint32_t value) { return __shfl_sync(kAllLanes, value, 0); };
  const auto* start = static_cast<const uint8_t*>(__cvta_shared_to_generic(agreed(shared_address(shared))));
  const Ring ring = {start, kFirstStageAt, Stage<Format>::bytes(product.groups.tile_rows), stages};
  ring.init(1 + kWarpSize, kPanelStrips);
  product.stack.gated ? await_earlier_kernels() : admit_next_kernel();

  const Task task = find_task<1>(product, blockIdx.x);
  const int warp = agreed(threadIdx.x / kWarpSize), rows = agreed(task.rows);
  if (rows == 0) {
    await_earlier_kernels();
  } else if (warp == kPanelStrips) {
    if (threadIdx.x % kWarpSize == 0) stream_weight<Format>(product, task, ring);
  } else if (warp > kPanelStrips) {
    stream_input<Format>(product, task, ring);
  } else if (rows <= kNarrowTileRows / 2) {
    multiply_task<T, Format, kNarrowTileRows / 2>(product, task, ring);
  } else {
    multiply_task<T, Format, kNarrowTileRows>(product, task, ring);
  }
}

}  // namespace

void multiply_narrow_groups_on_hopper(const Queue& queue, const GroupedProduct& product) {
  with_types(product, [&]<typename T, typename Format>(T, Format) {
    const int stage_bytes = Stage<Format>::bytes(product.groups.tile_rows);
    int stages = std::min(kMaxStages, (kRingBytes - kFirstStageAt) / stage_bytes);
    const LaunchShape shape = {
        .grid = count_tasks(product, 1), .block = kThreads, .shared_bytes = kFirstStageAt + stages * stage_bytes};
    launch(queue, narrow_kernel<T, Format>, shape, product, stages);
  });
}

}  // namespace octavo::cuda
