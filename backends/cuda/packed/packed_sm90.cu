// The packed product on Hopper. One warp streams the weight and another the input through a ring of stages, a chunk in
// each. Each warpgroup expands one panel in registers, as wgmma's left operand, so a weight is expanded once for all
// the tile's rows. The weight's warp does not wait for earlier kernels.
//
// Either a block stays resident and takes tile after tile, or a cluster does one tile, a block for each segment.

#include <algorithm>
#include <utility>

#include "cuda/linear/tile_order.cuh"
#include "cuda/linear/wgmma.cuh"
#include "cuda/packed/outlet.cuh"
#include "cuda/panels/scaled.cuh"
#include "cuda/support/launch.cuh"
#include "cuda/support/tensor_map.h"

namespace octavo::cuda {
namespace {

constexpr int kGroupThreads = kPanelStrips * kWarpSize;
constexpr int kChunkSlices = 2;
constexpr int kSwizzleBytes = 1024;
constexpr int kMaxStages = 32;
// Whatever the plan. A stage is released during the next, so there must be two, and two always fit.
constexpr int kWantedStages = 3;
// As in linear/pipeline.cuh: with few rows the first filling keeps only this much under way.
constexpr int kPacedBytes = 3 << 20;

template <int Index>
struct Tile {
  static constexpr int kRows = kPackedTiles[Index].rows;
  static constexpr bool kFolds = kPackedTiles[Index].folds;
  static constexpr int kSums = kRows / 2;
  // The streaming warps then fill a warpgroup, which gives its registers to the others.
  static constexpr bool kWide = kRows > kMostNarrowRows;
  static constexpr int kStreamingThreads = kWide ? kGroupThreads : 2 * kWarpSize;
  static constexpr int kRegisters = kWide ? 168 : kRows <= kMostFewRows ? 64 : 96;
};

// Shared memory has the barriers, then each stage's input, and then each stage's panels.
struct Work {
  CUtensorMap in_map;
  CUtensorMap weight_map;
  Product product;
  PackedWeight weight;
  int panels;  // In a tile.
  int cluster;
  int row_tiles;
  int column_tiles;
  int stages;
  int paced_stages;    // How many are under way in the first filling.
  int in_slice_bytes;  // Rows past the input's end are left out; what lies in their place gives unused sums.
  int panels_at;
  int panels_bytes;  // In a stage.
};

struct Barriers {
  uint64_t has_weight[kMaxStages];
  uint64_t has_input[kMaxStages];
  uint64_t emptied[kMaxStages];
};

// A role's place in the ring.
struct Ring {
  uint32_t start;
  int stage = 0;
  int parity = 0;

  __device__ uint32_t input(const Work& work) const {
    return start + kSwizzleBytes + stage * kChunkSlices * work.in_slice_bytes;
  }
  __device__ uint32_t panels(const Work& work) const { return start + work.panels_at + stage * work.panels_bytes; }
  __device__ const uint8_t* strip(const Work& work, int warp) const {
    return static_cast<const uint8_t*>(
        __cvta_shared_to_generic(panels(work) + warp * work.weight.stack.chunk.strip_bytes));
  }
  __device__ uint32_t has_weight() const { return start + offsetof(Barriers, has_weight) + 8 * stage; }
  __device__ uint32_t has_input() const { return start + offsetof(Barriers, has_input) + 8 * stage; }
  __device__ uint32_t emptied() const { return start + offsetof(Barriers, emptied) + 8 * stage; }
  __device__ void advance(const Work& work) {
    if (++stage == work.stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

struct Chunks {
  int first;
  int end;
};

__device__ int cluster_rank(const Work& work) { return blockIdx.x & (work.cluster - 1); }

__device__ Chunks chunks_of_block(const Work& work) {
  if (work.cluster == 1) return {0, work.weight.stack.chunks};
  return {work.weight.first_chunk(cluster_rank(work)), work.weight.first_chunk(cluster_rank(work) + 1)};
}

// Calls `visit(first row, first panel)` for each tile of this block.
template <typename Shape, typename Visit>
__device__ void for_each_tile(const Work& work, const Visit& visit) {
  const int shift = __popc(work.cluster - 1);
#pragma unroll 1
  for (int tile = blockIdx.x >> shift; tile < work.row_tiles * work.column_tiles; tile += gridDim.x >> shift) {
    const TilePlace at = place_tile(tile, work.row_tiles, work.column_tiles, kBandRows / Shape::kRows);
    visit(at.down * Shape::kRows, at.across * work.panels);
  }
}

// Fills stages as they empty, with `copy(first row, first panel, chunk)`.
template <typename Shape, typename Copy>
__device__ void fill_stages(const Work& work, Ring& ring, const Copy& copy) {
  const Chunks chunks = chunks_of_block(work);
  for_each_tile<Shape>(work, [&](int top, int first_panel) {
#pragma unroll 1
    for (int chunk = chunks.first; chunk < chunks.end; ++chunk) {
      barrier_await(ring.emptied(), ring.parity ^ 1);
      copy(top, first_panel, chunk);
      ring.advance(work);
    }
  });
}

template <typename Shape>
__device__ void stream_weight(const Work& work, Ring ring) {
  const Eviction eviction = work.row_tiles == 1 ? Eviction::kFirst : Eviction::kNormal;
  bool is_first_filling = true;
  fill_stages<Shape>(work, ring, [&](int, int first_panel, int chunk) {
    is_first_filling = is_first_filling && ring.parity == 0;
    if (is_first_filling && ring.stage >= work.paced_stages) {
      barrier_await(Ring{ring.start, ring.stage - work.paced_stages}.has_weight(), 0);
    }
    barrier_arrive_expecting(ring.has_weight(), work.panels_bytes);
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %2, %3, %4}], [%5], %6;" ::"r"(ring.panels(work)),
        "l"(&work.weight_map), "r"(0), "r"(chunk), "r"(first_panel), "r"(ring.has_weight()),
        "l"(static_cast<uint64_t>(eviction))
        : "memory");
  });
}

template <typename Shape>
__device__ void stream_input(const Work& work, Ring ring) {
  prefetch_map(work.in_map);
  await_earlier_kernels();
  fill_stages<Shape>(work, ring, [&](int top, int, int chunk) {
    barrier_arrive_expecting(ring.has_input(), kChunkSlices * work.in_slice_bytes);
#pragma unroll
    for (int slice = 0; slice < kChunkSlices; ++slice) {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::
              "r"(ring.input(work) + slice * work.in_slice_bytes),
          "l"(&work.in_map), "r"((chunk * kChunkSlices + slice) * kSliceDepth), "r"(top), "r"(ring.has_input())
          : "memory");
    }
  });
}

// Takes so many stages into sums that start at zero. For so few rows, mma.sync holds the tensor cores for less time.
template <typename T, typename Format, typename Shape>
  requires(Shape::kRows <= kMostFewRows)
__device__ void accumulate(const Work& work, Ring& ring, int warp, int chunks, float (&sums)[Shape::kSums]) {
  const ChunkLayout& layout = work.weight.stack.chunk;
  float strips[1][Shape::kSums] = {};
  const int lane = threadIdx.x % kWarpSize;
  uint32_t in_use = 0;
  const auto take_stages = [&]<typename Reader>(Reader) {
    bool is_filled = false;
    const uint8_t* strip = ring.strip(work, warp);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (!is_filled) {
        barrier_await(ring.has_weight(), ring.parity);
        barrier_await(ring.has_input(), ring.parity);
      }
      const auto read = [&](int slice) { return Reader::template read<T>(layout, strip, slice, lane); };
      const typename Reader::Words words[kChunkSlices] = {read(0), read(1)};
      const uint32_t input = ring.input(work);
      // What was read of the last stage has been used by now, so this takes no fence.
      if (chunk > 0 && lane == 0) barrier_arrive(in_use);
      in_use = ring.emptied();
      ring.advance(work);
#pragma unroll
      for (int slice = 0; slice < kChunkSlices; ++slice) {
        const Operands weights[] = {Reader::template expand<T>(words[slice])};
        multiply_slice<T, Shape::kRows / 8>(weights, input + slice * Shape::kRows * kInputRowBytes, Shape::kRows,
                                            strips);
      }
      strip = ring.strip(work, warp);
      const bool has_weight = barrier_has_ended(ring.has_weight(), ring.parity);
      is_filled = barrier_has_ended(ring.has_input(), ring.parity) && has_weight;
    }
  };
  Format::template with_shortcut<T>(layout, take_stages);
  fence_async();
  __syncwarp();
  if (lane == 0) barrier_arrive(in_use);
  memcpy(sums, strips, sizeof sums);
}

template <typename T, typename Format, typename Shape>
__device__ void accumulate(const Work& work, Ring& ring, int warp, int chunks, float (&sums)[Shape::kSums]) {
  const ChunkLayout& layout = work.weight.stack.chunk;
  // Steps that are expanded while the tensor cores work on as many before them.
  constexpr int kStepsAtOnce = Shape::kWide ? 2 : kSliceSteps;
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (float& sum : sums) sum = 0;
  pin_registers(sums);
  uint32_t in_use = 0;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const auto read = [&](int slice) { return Format::template read<T>(layout, ring.strip(work, warp), slice, lane); };
    barrier_await(ring.has_weight(), ring.parity);
    typename Format::Words words[kChunkSlices] = {read(0)};
    if (!Shape::kWide) words[1] = read(1);
    barrier_await(ring.has_input(), ring.parity);
#pragma unroll
    for (int first = 0; first < kChunkSlices * kSliceSteps; first += kStepsAtOnce) {
      const int slice = first / kSliceSteps, step = first % kSliceSteps;
      if (Shape::kWide && first == kSliceSteps) words[1] = read(1);
      uint32_t operands[kStepsAtOnce][4];
#pragma unroll
      for (int i = 0; i < kStepsAtOnce; ++i) Format::template expand<T>(words[slice], step + i, operands[i]);
#pragma unroll
      for (auto& four : operands) pin_registers(four);
      const uint64_t input = swizzled_tile(ring.input(work) + slice * work.in_slice_bytes);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kStepsAtOnce; ++i) multiply_tiles<T>(sums, operands[i], input + 2 * (step + i));
      wgmma_commit();
      wgmma_await<1>();
      if (first == 0 && chunk > 0 && lane == 0) barrier_arrive(in_use);
    }
    in_use = ring.emptied();
    ring.advance(work);
  }
  wgmma_await<0>();
  pin_registers(sums);
  if (lane == 0) barrier_arrive(in_use);
}

__device__ float4 load_from_block(int rank, uint32_t address) {
  float4 values;
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %4, %5;\n"
      "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote];\n"
      "}"
      : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
      : "r"(address), "r"(rank)
      : "memory");
  return values;
}

// Each block leaves its segment's sums where its ring was, and then adds up and stores its share of the cluster's.
template <typename T, int Sums>
__device__ void fold_cluster(const Work& work, uint32_t scratch, int warp, int top, const PackedOutlet<T>& outlet,
                             const float (&sums)[Sums]) {
  const int threads = work.panels * kGroupThreads;
  const auto place = [&](int octet) { return scratch + uint32_t{sizeof(float4)} * (octet * threads + threadIdx.x); };
  sync_threads(1, threads);
#pragma unroll
  for (int j = 0; j < Sums / 4; ++j) {
    *static_cast<float4*>(__cvta_shared_to_generic(place(j))) = {sums[4 * j], sums[4 * j + 1], sums[4 * j + 2],
                                                                 sums[4 * j + 3]};
  }
  sync_cluster();
  const int octets = min(Sums / 4, ceil_div(work.product.rows - top, 8));
#pragma unroll 1
  for (int j = (warp + cluster_rank(work)) & (work.cluster - 1); j < octets; j += work.cluster) {
    float4 parts[kMostSegments] = {};
#pragma unroll
    for (int rank = 0; rank < kMostSegments; ++rank) {
      if (rank < work.cluster) parts[rank] = load_from_block(rank, place(j));
    }
    float totals[4] = {};
#pragma unroll
    for (const float4& part : parts) {
      totals[0] += part.x, totals[1] += part.y, totals[2] += part.z, totals[3] += part.w;
    }
    outlet.store(work.product, work.weight.stack, top + 8 * j, totals);
  }
  // A block's memory must outlive the others' reads, but they need not see its stores.
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

template <typename T, typename Format, typename Shape>
__device__ void multiply_tile(const Work& work, Ring& ring, int warp, int top, int first_panel) {
  const PackedOutlet<T> outlet(work.product, work.weight.stack, first_panel * kPanelStrips + warp);
  const Chunks chunks = chunks_of_block(work);
  float totals[Shape::kSums];
  if constexpr (Shape::kFolds) {
#pragma unroll
    for (float& total : totals) total = 0;
#pragma unroll 1
    for (int left = chunks.end - chunks.first; left > 0; left -= work.weight.segment_chunks) {
      float sums[Shape::kSums];
      accumulate<T, Format, Shape>(work, ring, warp, min(left, work.weight.segment_chunks), sums);
#pragma unroll
      for (int i = 0; i < Shape::kSums; ++i) totals[i] += sums[i];
    }
  } else {
    accumulate<T, Format, Shape>(work, ring, warp, chunks.end - chunks.first, totals);
  }
  if (work.cluster == 1) {
    outlet.store(work.product, work.weight.stack, top, totals);
  } else {
    fold_cluster(work, ring.start + kSwizzleBytes, warp, top, outlet, totals);
  }
}

template <typename T, typename Format, typename Shape>
__global__ void __maxnreg__(Shape::kRegisters) packed_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  static_assert(sizeof(Barriers) <= kSwizzleBytes && Format::kSlices == kChunkSlices);
  // The shuffles tell the compiler that a warp's lanes agree.
  Ring ring = {.start = __shfl_sync(kAllLanes, shared_address(shared), 0)};
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0), strips = work.panels * kPanelStrips;

  admit_next_kernel();
  if (threadIdx.x < work.stages) {
    const Ring mine = {.start = ring.start, .stage = static_cast<int>(threadIdx.x)};
    barrier_init(mine.has_weight(), 1);
    barrier_init(mine.has_input(), 1);
    barrier_init(mine.emptied(), strips);
    fence_async();
  }
  __syncthreads();

  if (warp < strips) {
    if (Shape::kWide) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    await_earlier_kernels();
    for_each_tile<Shape>(
        work, [&](int top, int first_panel) { multiply_tile<T, Format, Shape>(work, ring, warp, top, first_panel); });
  } else {
    if (Shape::kWide) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x % kWarpSize > 0) return;
    if (warp == strips) stream_weight<Shape>(work, ring);
    if (warp == strips + 1) stream_input<Shape>(work, ring);
  }
}

// Sees a weight as (word of a line, line of a chunk, chunk, panel), so that one copy fills a stage. A copy for each
// panel would take its one thread longer than the memory.
CUtensorMap panel_map(const void* weight, const Stack& stack, uint32_t panels) {
  constexpr uint32_t kLineBytes = 128, kLineWords = kLineBytes / sizeof(float);
  const uint32_t chunk_bytes = stack.chunk.bytes(), lines = chunk_bytes / kLineBytes;
  return float_map(static_cast<const float*>(weight),
                   std::array<uint64_t, 4>{kLineWords, lines, uint64_t(stack.chunks), uint64_t(stack.panels())},
                   std::array<uint64_t, 3>{kLineBytes, chunk_bytes, stack.panel_bytes()},
                   std::array<uint32_t, 4>{kLineWords, lines, 1, panels});
}

template <typename Shape>
void launch_tiles(const Queue& queue, void (*kernel)(Work), const Product& product, const PackedWeight& weight,
                  const PackedPlan& plan) {
  const int row_tiles = ceil_div(product.rows, Shape::kRows);
  const int column_tiles = ceil_div(weight.stack.panels(), plan.panels);
  const int rounds = plan.cluster == 1 ? ceil_div(row_tiles * column_tiles, queue.gpu.sm_count) : 1;
  const int blocks = ceil_div(row_tiles * column_tiles, rounds) * plan.cluster;
  const int block_chunks = plan.cluster == 1 ? rounds * weight.stack.chunks : weight.segment_chunks;

  const int readable_rows = round_up(product.rows, 8),
            box_rows = Shape::kRows <= kMostFewRows ? Shape::kRows : std::min(Shape::kRows, readable_rows);
  const int input_bytes = kChunkSlices * box_rows * kInputRowBytes;
  const int panels_bytes = plan.panels * weight.stack.chunk.bytes();
  const auto fitting = [&](int bytes) { return (bytes - kSwizzleBytes) / (input_bytes + panels_bytes); };
  const int stages = std::min(
      {std::max(fitting(plan.shared_bytes), kWantedStages), fitting(queue.gpu.shared_bytes), kMaxStages, block_chunks});
  const int ring_bytes = std::max(stages * (input_bytes + panels_bytes),
                                  stages * input_bytes + (Shape::kRows - box_rows) * kInputRowBytes);
  const int scratch_bytes = plan.cluster == 1 ? 0 : sizeof(float) * Shape::kRows * plan.panels * kPanelRows;

  const Work work = {
      .in_map = tensor_map(product.in, std::array<uint64_t, 2>{uint64_t(product.depth), uint64_t(readable_rows)},
                           std::array<uint64_t, 1>{sizeof(uint16_t) * product.depth},
                           std::array<uint32_t, 2>{kSliceDepth, uint32_t(box_rows)}),
      .weight_map = panel_map(product.weight, weight.stack, plan.panels),
      .product = product,
      .weight = weight,
      .panels = plan.panels,
      .cluster = plan.cluster,
      .row_tiles = row_tiles,
      .column_tiles = column_tiles,
      .stages = stages,
      .paced_stages =
          product.rows <= kMostFewRows ? std::max(2, ceil_div(kPacedBytes, blocks * panels_bytes)) : kMaxStages,
      .in_slice_bytes = box_rows * kInputRowBytes,
      .panels_at = kSwizzleBytes + stages * input_bytes,
      .panels_bytes = panels_bytes};
  const LaunchShape shape = {.grid = blocks,
                             .block = plan.panels * kGroupThreads + Shape::kStreamingThreads,
                             .shared_bytes = kSwizzleBytes + std::max(ring_bytes, scratch_bytes),
                             .cluster = plan.cluster};
  launch(queue, kernel, shape, work);
}

}  // namespace

void multiply_packed_on_hopper(const Queue& queue, const Product& product, const PackedWeight& weight,
                               const PackedPlan& plan) {
  with_scaled_types(product.dtype, weight.stack.packing, [&]<typename T, typename Format>(T, Format) {
    const auto launch_tile = [&]<typename Shape>(Shape) {
      launch_tiles<Shape>(queue, packed_kernel<T, Format, Shape>, product, weight, plan);
    };
    [&]<int... Indices>(std::integer_sequence<int, Indices...>) {
      ((plan.tile == Indices ? launch_tile(Tile<Indices>()) : void()), ...);
    }(std::make_integer_sequence<int, kPackedTiles.size()>());
  });
}

}  // namespace octavo::cuda
