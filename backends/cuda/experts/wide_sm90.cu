// The grouped product on Hopper, for many rows. A block stays resident and takes task after task. One warpgroup fills a
// ring of stages, with bulk copies of the weight and gathered rows of the input. Two others multiply two panels each,
// which pass through registers, where a packed weight is expanded.

#include <algorithm>

#include "cuda/experts/grouped.cuh"
#include "cuda/experts/ring.cuh"
#include "cuda/linear/wgmma.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kGroupThreads = kPanelStrips * kWarpSize;
constexpr int kMultiplyingGroups = 2;
constexpr int kGroupPanels = 2;
constexpr int kPanels = kMultiplyingGroups * kGroupPanels;
constexpr int kThreads = (kMultiplyingGroups + 1) * kGroupThreads;
constexpr int kSwizzleBytes = 1024;
constexpr int kInputBytes = kHopperTileRows * kInputRowBytes;
constexpr int kRingBytes = 220 * 1024;

// A stage holds a chunk of the input, and then one of each panel.
template <typename Format>
struct Stage {
  static constexpr int panel_at(int panel) { return Format::kSlices * kInputBytes + panel * kMostChunkBytes<Format>; }

  static constexpr int kBytes =
      round_up(Format::kSlices * kInputBytes + kPanels * kMostChunkBytes<Format>, kSwizzleBytes);
  static constexpr int kCount = kRingBytes / kBytes;
};

template <typename Visit>
__device__ void for_each_task(const GroupedProduct& product, const Visit& visit) {
  for (int index = blockIdx.x;; index += gridDim.x) {
    const Task task = find_task<kPanels>(product, index);
    if (task.rows == 0) return;
    visit(task);
  }
}

template <typename Format>
__device__ void fill_stages(const GroupedProduct& product, const Task& task, Ring& ring) {
  const Stack& stack = product.stack;
  const Gather<kHopperTileRows, kGroupThreads> gather(product, task);
  // Each warp's first lane brings a panel, if the matrix has it.
  static_assert(kPanels * kWarpSize == kGroupThreads);
  const int panel = threadIdx.x % kGroupThreads / kWarpSize;
  const int bytes = task.first_panel + panel < stack.panels() ? chunk_bytes<Format>(product) : 0;
  const uint8_t* weight = product.panel(task.expert, task.first_panel + panel);
#pragma unroll 1
  for (int chunk = 0; chunk < stack.chunks; ++chunk) {
    ring.await_emptied();
    if (threadIdx.x % kWarpSize == 0) {
      barrier_arrive_expecting(ring.filled(), bytes);
      if (bytes > 0)
        copy_bulk(shared_address(ring.data() + Stage<Format>::panel_at(panel)), weight + chunk * bytes, bytes,
                  ring.filled());
    }
    gather.fetch<Format::kSlices>(shared_address(ring.data()), chunk * Format::kSlices, kInputBytes);
    ring.arrive_after_copies();
    ring.advance();
  }
}

// One panel's operands are made ready while the tensor cores work on the other's.
template <typename T, typename Format, int Sums>
__device__ void accumulate(const GroupedProduct& product, Ring& ring, int warp, float (&sums)[kGroupPanels][Sums]) {
  const int lane = threadIdx.x % kWarpSize;
  uint32_t in_use = 0;
#pragma unroll 1
  for (int chunk = 0; chunk < product.stack.chunks; ++chunk) {
    ring.await_filled();
    fence_async();
#pragma unroll
    for (int turn = 0; turn < Format::kSlices * kGroupPanels; ++turn) {
      const int slice = turn / kGroupPanels, i = turn % kGroupPanels;
      const uint64_t input = swizzled_tile(shared_address(ring.data()) + slice * kInputBytes);
      const uint8_t* panel = ring.data() + Stage<Format>::panel_at(warp / kPanelStrips * kGroupPanels + i);
      Operands weight =
          Format::template load<T>(product.stack.chunk, panel + strip_at<Format>(product, warp), slice, lane);
#pragma unroll
      for (auto& step : weight.steps) pin_registers(step);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSliceSteps; ++step) multiply_tiles<T>(sums[i], weight.steps[step], input + 2 * step);
      wgmma_commit();
      wgmma_await<1>();
      if (turn == 0 && chunk > 0 && lane == 0) barrier_arrive(in_use);
    }
    in_use = ring.emptied();
    ring.advance();
  }
  wgmma_await<0>();
#pragma unroll
  for (auto& sum : sums) pin_registers(sum);
  if (lane == 0) barrier_arrive(in_use);
}

// Only for the tile's first `Rows` rows.
template <typename T, typename Format, int Rows>
__device__ void multiply_task(const GroupedProduct& product, const Task& task, Ring& ring, int warp) {
  const Outlet<T, Format, Rows, kGroupPanels> outlet(product, task,
                                                     task.first_panel + warp / kPanelStrips * kGroupPanels);
  float sums[kGroupPanels][Rows / 2] = {};
#pragma unroll
  for (auto& sum : sums) pin_registers(sum);
  accumulate<T, Format>(product, ring, warp, sums);
  outlet.store(product, sums);
}

template <typename T, typename Format>
__global__ void __launch_bounds__(kThreads, 1) wide_kernel(const __grid_constant__ GroupedProduct product) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  Ring ring = {shared, kSwizzleBytes, Stage<Format>::kBytes, Stage<Format>::kCount};
  ring.init(kGroupThreads + kPanels, kMultiplyingGroups * kPanelStrips);
  await_earlier_kernels();
  admit_next_kernel();

  // The shuffles tell the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp >= kMultiplyingGroups * kPanelStrips) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    for_each_task(product, [&](const Task& task) { fill_stages<Format>(product, task, ring); });
    finish_copies();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
    for_each_task(product, [&](const Task& task) {
      const int rows = __shfl_sync(kAllLanes, task.rows, 0);
      if (rows <= kHopperTileRows / 4) {
        multiply_task<T, Format, kHopperTileRows / 4>(product, task, ring, warp);
      } else if (rows <= kHopperTileRows / 2) {
        multiply_task<T, Format, kHopperTileRows / 2>(product, task, ring, warp);
      } else {
        multiply_task<T, Format, kHopperTileRows>(product, task, ring, warp);
      }
    });
  }
}

}  // namespace

void multiply_wide_groups_on_hopper(const Queue& queue, const GroupedProduct& product) {
  with_types(product.dtype, product.stack.packing, [&]<typename T, typename Format>(T, Format) {
    const LaunchShape shape = {.grid = std::min(queue.gpu.sm_count, count_tasks(product, kPanels)),
                               .block = kThreads,
                               .shared_bytes = kSwizzleBytes + Stage<Format>::kCount * Stage<Format>::kBytes};
    launch(queue, wide_kernel<T, Format>, shape, product);
  });
}

}  // namespace octavo::cuda
