// What the products on Hopper share, at any row count. A block stays resident and takes tile after tile. One warp
// streams the weight and another the input through a ring of stages in shared memory, and each warpgroup multiplies 64
// rows. The weight's warp does not wait for earlier kernels, so the ring fills, and memory stays busy, while they end.

#pragma once

#include <algorithm>
#include <utility>

#include "cuda/linear/product.h"
#include "cuda/linear/tile_order.cuh"
#include "cuda/linear/wgmma_rounded.cuh"
#include "cuda/support/launch.cuh"
#include "cuda/support/tensor_map.h"

namespace octavo::cuda::pipeline {

inline constexpr int kGroupRows = 64;
inline constexpr int kGroupWarps = 4;
inline constexpr int kSliceSteps = kSliceBytes / 32;
inline constexpr int kSwizzleBytes = 1024;
inline constexpr int kMaxStages = 32;
// With few rows, all rings filling at once would queue up at the memory ahead of the short kernels that we wait for.
// So their first filling keeps only enough under way for the memory to be busy.
inline constexpr int kMostPacedRows = 16;
inline constexpr int kPacedBytes = 3 << 20;

// A stage holds its slices of the input, and then those of the weight. If each slice is a group with scales, it goes on
// with the weight's scales for each slice, and then the input's.
struct Work {
  CUtensorMap in_map;
  CUtensorMap weight_map;
  CUtensorMap in_scale_map;
  CUtensorMap weight_scale_map;
  Product product;
  int cluster;    // Blocks that take neighbouring row tiles together.
  int row_tiles;  // Counted in clusters.
  int column_tiles;
  // The first stage is filled up from before slice 0, with zeros. Coming last, they might cut bits off FP8's sums.
  int first_slice;
  int slices;
  int stages;
  int paced_stages;  // How many are under way in the first filling; 0 for all.
  int stage_bytes;
  int in_slice_bytes;  // Rows past the input's end are left out; what lies in their place gives unused sums.
};

struct Barriers {
  uint64_t filled[kMaxStages];
  uint64_t emptied[kMaxStages];
  uint64_t landed[kMaxStages];  // A paced copy has come. `filled` cannot tell, since it also awaits the input.
};

// A role's place in the ring.
struct Ring {
  uint32_t start;
  int stage = 0;
  int parity = 0;

  __device__ uint32_t data(const Work& work) const { return start + kSwizzleBytes + stage * work.stage_bytes; }
  __device__ uint32_t filled() const { return start + offsetof(Barriers, filled) + 8 * stage; }
  __device__ uint32_t emptied() const { return start + offsetof(Barriers, emptied) + 8 * stage; }
  __device__ uint32_t landed() const { return start + offsetof(Barriers, landed) + 8 * stage; }
  __device__ void advance(const Work& work) {
    if (++stage == work.stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

template <int Index, bool Grouped = false>
struct Tile {
  static constexpr bool kGrouped = Grouped;
  static constexpr int kRows = kHopperTiles[Index].rows;
  static constexpr int kColumns = kHopperTiles[Index].columns;
  static constexpr int kSlices = kHopperTiles[Index].stage_slices;
  static constexpr int kMultiplyingWarps = kRows / kGroupRows * kGroupWarps;
  static constexpr int kThreads = (kMultiplyingWarps + 2) * kWarpSize;
  static constexpr int kLeastBlocks = kRows == kGroupRows ? 2 : 1;  // That a multiprocessor has registers for.
  static constexpr int kSums = kColumns / 2;                        // In a thread.
  static constexpr int kWeightSliceBytes = kColumns * kSliceBytes;
  // In a stage.
  static constexpr int kWeightScaleBytes = Grouped ? kSlices * kColumns * sizeof(float) : 0;
  static constexpr int kInScaleBytes = Grouped ? kSlices * kRows * sizeof(float) : 0;

  __device__ static uint32_t weight_at(const Work& work, const Ring& ring) {
    return ring.data(work) + kSlices * work.in_slice_bytes;
  }
  __device__ static uint32_t weight_scales_at(const Work& work, const Ring& ring) {
    return weight_at(work, ring) + kSlices * kWeightSliceBytes;
  }
  __device__ static uint32_t in_scales_at(const Work& work, const Ring& ring) {
    return weight_scales_at(work, ring) + kWeightScaleBytes;
  }
};

// Sees a matrix as (element of a slice, row of a part, part, slice), so that one copy fills a stage. A gate's weight
// has two parts.
inline CUtensorMap slice_map(const void* matrix, uint64_t rows, uint64_t row_bytes, uint64_t parts,
                             std::array<int, 3> box) {
  return tensor_map(matrix, std::array<uint64_t, 4>{kSliceDepth, rows / parts, parts, row_bytes / kSliceBytes},
                    std::array<uint64_t, 3>{row_bytes, row_bytes * (rows / parts), kSliceBytes},
                    std::array<uint32_t, 4>{kSliceDepth, uint32_t(box[0]), uint32_t(box[1]), uint32_t(box[2])});
}

// Likewise as (row of a part, part, slice).
inline CUtensorMap scale_map(const RoundedRows& matrix, uint64_t rows, uint64_t slices, uint64_t parts,
                             std::array<int, 2> box) {
  const uint64_t slice_bytes = sizeof(float) * matrix.scale_stride;
  return float_map(matrix.scales, std::array{rows / parts, parts, slices}, std::array{slice_bytes / parts, slice_bytes},
                   std::array{uint32_t(box[0] / parts), uint32_t(parts), uint32_t(box[1])});
}

__device__ inline void copy_scales(uint32_t target, const CUtensorMap& map, int row, int slice, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(target),
      "l"(&map), "r"(row), "r"(0), "r"(slice), "r"(barrier)
      : "memory");
}

__device__ inline void copy_slices(uint32_t target, const CUtensorMap& map, int row, int slice, uint32_t barrier,
                                   Eviction eviction) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %2, %4}], [%5], %6;" ::"r"(target),
      "l"(&map), "r"(0), "r"(row), "r"(slice), "r"(barrier), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

// To the same place and barrier in both blocks of a pair.
__device__ inline void copy_to_pair(uint32_t target, const CUtensorMap& map, int row, int part, int slice,
                                    uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(target),
      "l"(&map), "r"(0), "r"(row), "r"(part), "r"(slice), "r"(barrier), "h"(uint16_t{3})
      : "memory");
}

__device__ inline int cluster_rank(const Work& work) { return blockIdx.x & (work.cluster - 1); }

__device__ inline void barrier_arrive_in(int rank, uint32_t barrier) {
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n"
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

// Calls `visit(first row, first output column)` for each tile of this block.
template <typename Shape, typename Visit>
__device__ void for_each_tile(const Work& work, const Visit& visit) {
  const int pair_bit = work.cluster - 1;
  const int band = kBandRows / Shape::kRows >> pair_bit;
  const int out_columns = work.product.gated() ? Shape::kColumns / 2 : Shape::kColumns;
  for (int tile = blockIdx.x >> pair_bit; tile < work.row_tiles * work.column_tiles; tile += gridDim.x >> pair_bit) {
    const TilePlace at = place_tile(tile, work.row_tiles, work.column_tiles, band);
    visit((at.down * work.cluster + cluster_rank(work)) * Shape::kRows, at.across * out_columns);
  }
}

// Fills stages as they empty, with `copy(first row, first output column, first slice)`.
template <typename Shape, typename Copy>
__device__ void fill_stages(const Work& work, Ring& ring, const Copy& copy) {
  for_each_tile<Shape>(work, [&](int row, int column) {
#pragma unroll 1
    for (int slice = work.first_slice; slice < work.slices; slice += Shape::kSlices) {
      barrier_await(ring.emptied(), ring.parity ^ 1);
      copy(row, column, slice);
      ring.advance(work);
    }
  });
}

template <typename Shape>
__device__ void stream_input(const Work& work, Ring ring) {
  prefetch_map(work.in_map);
  if (Shape::kGrouped) prefetch_map(work.in_scale_map);
  await_earlier_kernels();
  fill_stages<Shape>(work, ring, [&](int row, int, int slice) {
    barrier_arrive_expecting(ring.filled(), Shape::kSlices * work.in_slice_bytes + Shape::kInScaleBytes);
    copy_slices(ring.data(work), work.in_map, row, slice, ring.filled(), Eviction::kNormal);
    if (Shape::kGrouped) copy_scales(Shape::in_scales_at(work, ring), work.in_scale_map, row, slice, ring.filled());
  });
}

// Holds back the weight's copies in the first filling. These report to `landed`, and it passes that on to `filled`.
class Pacer {
 public:
  __device__ Pacer(const Work& work, Ring first, bool paces)
      : oldest_(first), most_(work.paced_stages), left_(paces ? work.stages : 0) {}

  __device__ bool is_pacing() const { return left_ > 0; }

  __device__ void after_copy() {
    if (is_pacing()) {
      --left_;
      if (++under_way_ < most_) return;
    }
    if (under_way_ > 0) pass_on_oldest();
  }

  __device__ void finish() {
    while (under_way_ > 0) pass_on_oldest();
  }

 private:
  __device__ void pass_on_oldest() {
    barrier_await(oldest_.landed(), 0);
    barrier_arrive(oldest_.filled());
    ++oldest_.stage;
    --under_way_;
  }

  Ring oldest_;
  int most_;
  int left_;
  int under_way_ = 0;
};

template <typename Shape>
__device__ void stream_weight(const Work& work, Ring ring) {
  const Eviction eviction = work.row_tiles == 1 ? Eviction::kFirst : Eviction::kNormal;
  const int rank = cluster_rank(work);
  const int part = work.product.gated() ? rank : 0;
  Pacer pacer(work, ring, Shape::kRows == kGroupRows && work.paced_stages > 0);
  fill_stages<Shape>(work, ring, [&](int, int column, int slice) {
    const uint32_t barrier = pacer.is_pacing() ? ring.landed() : ring.filled();
    barrier_arrive_expecting(barrier, Shape::kSlices * Shape::kWeightSliceBytes + Shape::kWeightScaleBytes);
    const uint32_t target = Shape::weight_at(work, ring);
    if (Shape::kSlices == 1 && work.cluster == 2) {
      copy_to_pair(target + rank * Shape::kWeightSliceBytes / 2, work.weight_map,
                   column + (rank - part) * Shape::kColumns / 2, part, slice, barrier);
    } else {
      copy_slices(target, work.weight_map, column, slice, barrier, eviction);
    }
    if (Shape::kGrouped)
      copy_scales(Shape::weight_scales_at(work, ring), work.weight_scale_map, column, slice, barrier);
    pacer.after_copy();
  });
  pacer.finish();
}

// Each warp hands a stage back to every block that writes to it.
template <typename Shape>
__device__ void release_stage(const Work& work, uint32_t emptied) {
  const int lane = threadIdx.x % kWarpSize;
  if (Shape::kSlices == 1 && work.cluster == 2) {
    if (lane < 2) barrier_arrive_in(lane, emptied);
  } else if (lane == 0) {
    barrier_arrive(emptied);
  }
}

// Takes a tile's stages into sums that start at zero, where `multiply(sum, input, weight)` adds 32 bytes of each row.
template <typename Shape, typename Sum, typename Multiply>
__device__ void accumulate(const Work& work, Ring& ring, int warp, Sum (&sum)[Shape::kSums], const Multiply& multiply) {
#pragma unroll
  for (Sum& value : sum) value = 0;
  uint32_t in_use = 0;
#pragma unroll 1
  for (int slice = work.first_slice; slice < work.slices; slice += Shape::kSlices) {
    const uint32_t in = ring.data(work) + warp / kGroupWarps * kGroupRows * kSliceBytes;
    const uint64_t weight = swizzled_tile(Shape::weight_at(work, ring));
    barrier_await(ring.filled(), ring.parity);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < Shape::kSlices; ++i) {
#pragma unroll
      for (int step = 0; step < kSliceSteps; ++step) {
        multiply(sum, swizzled_tile(in + i * work.in_slice_bytes) + 2 * step,
                 weight + i * Shape::kWeightSliceBytes / 16 + 2 * step);
      }
    }
    wgmma_commit();
    wgmma_await<1>();
    if (slice > 0) release_stage<Shape>(work, in_use);
    in_use = ring.emptied();
    ring.advance(work);
  }
  wgmma_await<0>();
  pin_registers(sum);
  release_stage<Shape>(work, in_use);
}

// A kernel's body. Each multiplying warp calls `take_tile(ring, warp, first of its 16 rows, first output column)`.
template <typename Shape, typename TakeTile>
__device__ void run_pipeline(const Work& work, const TakeTile& take_tile) {
  extern __shared__ __align__(kSwizzleBytes) unsigned char shared[];
  static_assert(sizeof(Barriers) <= kSwizzleBytes);
  Ring ring = {.start = shared_address(shared)};

  admit_next_kernel();
  if (threadIdx.x < work.stages) {
    const Ring mine = {.start = ring.start, .stage = static_cast<int>(threadIdx.x)};
    barrier_init(mine.filled(), 2);
    barrier_init(mine.landed(), 1);
    barrier_init(mine.emptied(), Shape::kMultiplyingWarps * work.cluster);
    fence_async();
  }
  work.cluster == 1 ? __syncthreads() : sync_cluster();

  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp < Shape::kMultiplyingWarps) {
    await_earlier_kernels();
    for_each_tile<Shape>(work, [&](int row, int column) { take_tile(ring, warp, row + 16 * warp, column); });
  } else if (threadIdx.x % kWarpSize == 0) {
    warp == Shape::kMultiplyingWarps ? stream_weight<Shape>(work, ring) : stream_input<Shape>(work, ring);
  }
  // A block's barriers must outlive its partner's arrivals.
  if (work.cluster == 2) sync_cluster();
}

template <typename Shape>
void launch_pipeline(const Queue& queue, void (*kernel)(Work), const Product& product, const HopperPlan& plan) {
  const int cluster = plan.paired ? 2 : 1;
  const int parts = product.gated() ? 2 : 1;
  const int weight_box_rows = Shape::kColumns / std::max(parts, cluster);
  // The copy engine reads rows that are there much faster than it makes up zeros for rows that are not.
  const int in_box_rows = std::min(Shape::kRows, round_up(product.rows, 8));
  const int readable_rows = round_up(product.rows, in_box_rows * cluster);
  static_assert(kReadableRows % (2 * Shape::kRows) == 0);
  const int stage_bytes = Shape::kSlices * (in_box_rows + Shape::kColumns) * kSliceBytes +
                          round_up(Shape::kWeightScaleBytes + Shape::kInScaleBytes, kSwizzleBytes);
  static_assert(Shape::kSlices * Shape::kColumns >= Shape::kRows, "reads past the input must stay in the stage");

  const int row_tiles = ceil_div(product.rows, Shape::kRows * cluster);
  const int column_tiles = ceil_div(product.columns, Shape::kColumns);
  const int rounds = ceil_div(row_tiles * column_tiles, queue.gpu.sm_count / cluster);
  const int slices = product.row_bytes() / kSliceBytes;
  const int stages = std::min(
      {kMaxStages, (plan.shared_bytes - kSwizzleBytes) / stage_bytes, rounds * ceil_div(slices, Shape::kSlices)});
  // No more blocks than it takes to finish in the fewest rounds: then all stream to the end, at an equal pace.
  const int blocks = ceil_div(row_tiles * column_tiles, rounds) * cluster;
  const int paced_stages = std::max(2, ceil_div(kPacedBytes, blocks * Shape::kSlices * Shape::kWeightSliceBytes));
  Work work = {
      .in_map = slice_map(product.in_rows(), readable_rows, product.row_bytes(), 1, {in_box_rows, 1, Shape::kSlices}),
      .weight_map = slice_map(product.weight_rows(), product.columns, product.row_bytes(), parts,
                              {weight_box_rows, plan.paired ? 1 : parts, Shape::kSlices}),
      .product = product,
      .cluster = cluster,
      .row_tiles = row_tiles,
      .column_tiles = column_tiles,
      .first_slice = slices - round_up(slices, Shape::kSlices),
      .slices = slices,
      .stages = stages,
      .paced_stages = product.rows <= kMostPacedRows && !plan.paired && paced_stages < stages ? paced_stages : 0,
      .stage_bytes = stage_bytes,
      .in_slice_bytes = in_box_rows * kSliceBytes,
  };
  if (Shape::kGrouped) {
    work.in_scale_map =
        scale_map(product.rounded_in, product.rounded_in.scale_stride, slices, 1, {Shape::kRows, Shape::kSlices});
    work.weight_scale_map =
        scale_map(product.rounded_weight, product.columns, slices, parts, {Shape::kColumns, Shape::kSlices});
  }
  const LaunchShape shape = {.grid = blocks,
                             .block = Shape::kThreads,
                             .shared_bytes = kSwizzleBytes + work.stages * stage_bytes,
                             .cluster = cluster};
  launch(queue, kernel, shape, work);
}

// Calls `visit(Tile<tile, Grouped>())`.
template <bool Grouped = false, typename Visit>
void with_tile(int tile, const Visit& visit) {
  [&]<int... Indices>(std::integer_sequence<int, Indices...>) {
    ((tile == Indices ? visit(Tile<Indices, Grouped>()) : void()), ...);
  }(std::make_integer_sequence<int, Grouped ? kGroupedTileCount : kHopperTiles.size()>());
}

}  // namespace octavo::cuda::pipeline
