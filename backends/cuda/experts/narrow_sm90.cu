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
constexpr int kMostStageWeightBytes = 11 * 1024;

// A stage holds its chunks of the panel, and then those of the input.
template <typename Format>
struct Stage {
  static constexpr int kChunks = kMostStageWeightBytes / kMostChunkBytes<Format>;
  static constexpr int kWeightBytes = kChunks * kMostChunkBytes<Format>;

  static constexpr int input_at(int chunk, int tile_rows) {
    return kWeightBytes + chunk * Format::kSlices * tile_rows * kInputRowBytes;
  }
  static constexpr int bytes(int tile_rows) { return input_at(kChunks, tile_rows); }
};

// Calls `visit(first chunk, chunks)` at each stage in turn.
template <typename Format, typename Visit>
__device__ void for_each_stage(const GroupedProduct& product, Ring& ring, const Visit& visit) {
  constexpr int kChunks = Stage<Format>::kChunks;
  const int chunks = product.stack.chunks;
#pragma unroll 1
  for (int first = 0; first < chunks; first += kChunks) {
    visit(first, kChunks == 1 ? 1 : min(kChunks, chunks - first));
    ring.advance();
  }
}

template <typename Format>
__device__ void stream_weight(const GroupedProduct& product, const Task& task, Ring ring) {
  const uint8_t* panel = product.panel(task.expert, task.first_panel);
  const int bytes = chunk_bytes<Format>(product);
  for_each_stage<Format>(product, ring, [&](int first, int chunks) {
    ring.await_emptied();
    if ((product.stack.chunks - first) * bytes <= kAdmittingBytes) admit_next_kernel();
    barrier_arrive_expecting(ring.filled(), chunks * bytes);
    copy_bulk(shared_address(ring.data()), panel + first * bytes, chunks * bytes, ring.filled(), Eviction::kFirst);
  });
}

template <typename Format>
__device__ void stream_input(const GroupedProduct& product, const Task& task, Ring ring) {
  const Gather<kNarrowTileRows, kWarpSize> gather(product, task);
  await_earlier_kernels();
  for_each_stage<Format>(product, ring, [&](int first, int) {
    ring.await_emptied();
    gather.fetch<Stage<Format>::kChunks * Format::kSlices>(shared_address(ring.data()) + Stage<Format>::kWeightBytes,
                                                           first * Format::kSlices,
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
    const uint8_t* strip =
        ring.data() + i * chunk_bytes<Format>(product) + strip_at<Format>(product, threadIdx.x / kWarpSize);
    multiply_chunk<T, Format, Rows / 8>(product.stack.chunk, strip, input, tile_rows, sums);
  };
  await_earlier_kernels();
  for_each_stage<Format>(product, ring, [&](int, int chunks) {
    ring.await_filled();
    if (chunks == Stage<Format>::kChunks) {
#pragma unroll
      for (int i = 0; i < Stage<Format>::kChunks; ++i) multiply(i);
    } else {
#pragma unroll 1
      for (int i = 0; i < chunks; ++i) multiply(i);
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
  product.gated() ? await_earlier_kernels() : admit_next_kernel();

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
  with_types(product.dtype, product.stack.packing, [&]<typename T, typename Format>(T, Format) {
    const int stage_bytes = Stage<Format>::bytes(product.groups.tile_rows);
    int stages = std::min(kMaxStages, (kRingBytes - kFirstStageAt) / stage_bytes);
    const LaunchShape shape = {
        .grid = count_tasks(product, 1), .block = kThreads, .shared_bytes = kFirstStageAt + stages * stage_bytes};
    launch(queue, narrow_kernel<T, Format>, shape, product, stages);
  });
}

}  // namespace octavo::cuda
