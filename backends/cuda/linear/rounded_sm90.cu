// The products of FP8 and of INT8 operands on Hopper.

#include "cuda/linear/epilogue.cuh"
#include "cuda/linear/pipeline.cuh"
#include "cuda/linear/wgmma_rounded.cuh"

namespace octavo::cuda {
namespace {

using namespace pipeline;

// The scales of a warp's whole rows. They are loaded before the tile is multiplied, which hides the wait, and those of
// the weight are spread over the lanes to spare registers: lane l has its own pair in the octets l / 4 + 8 i.
template <int Sums>
class TileScales {
 public:
  __device__ TileScales(const Product& product, int top, int column) {
    const int lane = threadIdx.x % kWarpSize;
    const RoundedRows &weight = product.rounded_weight, &in = product.rounded_in;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int row = weight_row<Sums>(product, column, 2 * (i * kWarpSize + lane));
      weight_[i] = *reinterpret_cast<const float2*>(weight.scales + min(row, weight.scale_stride - 2));
    }
    if (!in.scaled_by_row()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) in_[half] = in.scales[top + 8 * half + lane / 4];
  }

  __device__ void apply(const Product& product, float (&sum)[Sums]) {
    const RoundedRows& in = product.rounded_in;
    const float fixed = in.scaled_by_row() ? 1.0F : in.fixed_scale;
#pragma unroll
    for (float2& pair : weight_) pair = {pair.x * fixed, pair.y * fixed};
#pragma unroll
    for (int j = 0; j < Sums / 4; ++j) {
      const int holder = j % 8 * 4 + threadIdx.x % 4;
      const float pair[] = {__shfl_sync(kAllLanes, weight_[j / 8].x, holder),
                            __shfl_sync(kAllLanes, weight_[j / 8].y, holder)};
#pragma unroll
      for (int i = 0; i < 4; ++i) sum[4 * j + i] *= pair[i % 2];
    }
    if (!in.scaled_by_row()) return;
#pragma unroll
    for (int i = 0; i < Sums; ++i) sum[i] *= in_[i / 2 % 2];
  }

 private:
  static constexpr int kPairs = ceil_div(Sums, kWarpSize);

  float2 weight_[kPairs];
  float in_[2] = {};
};

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kLeastBlocks)
    whole_row_kernel(const __grid_constant__ Work work) {
  run_pipeline<Shape>(work, [&](Ring& ring, int warp, int top, int column) {
    TileScales<Shape::kSums> scales(work.product, top, column);
    const auto multiply = [](auto& sums, uint64_t a, uint64_t b) { multiply_rounded(sums, a, b); };
    float sum[Shape::kSums];
    if (work.product.rounded_in.packing == OCTAVO_FP8) {
      accumulate<Shape>(work, ring, warp, sum, multiply);
    } else {
      int32_t exact[Shape::kSums];
      accumulate<Shape>(work, ring, warp, exact, multiply);
#pragma unroll
      for (int i = 0; i < Shape::kSums; ++i) sum[i] = static_cast<float>(exact[i]);
    }
    if (top >= work.product.rows) return;
    scales.apply(work.product, sum);
    store_tile<T, true>(work.product, top, column, sum);
  });
}

template <typename Value>
__device__ Value load_shared(uint32_t address) {
  return *static_cast<const Value*>(__cvta_shared_to_generic(address));
}

// The scales of the groups that a warp multiplies at once, which are neighbouring slices of a stage. Checkpoints give
// one scale to a block of 128 rows, so each half of a tile mostly has only one, and that saves half the arithmetic.
template <typename Shape>
class GroupScales {
 public:
  static constexpr int kGroups = 4 * kWarpSize / Shape::kColumns;
  static_assert(Shape::kSlices % kGroups == 0);
  using Parts = float[kGroups][Shape::kSums];

  __device__ GroupScales(const Work& work, const Ring& ring, int warp, int first_slice)
      : weight_at_(Shape::weight_scales_at(work, ring) + 4 * first_slice * Shape::kColumns) {
    const int lane = threadIdx.x % kWarpSize;
    const uint32_t in_at = Shape::in_scales_at(work, ring) + 4 * (first_slice * Shape::kRows + 16 * warp + lane / 4);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        in_[group][half] = load_shared<float>(in_at + 4 * (group * Shape::kRows + 8 * half));
        leading_[group][half] = load_shared<float>(weight_at_ + 4 * (2 * group + half) * Shape::kSums);
      }
    }
    four_ = load_shared<uint4>(weight_at_ + 16 * lane);
    lead_ = load_shared<uint32_t>(weight_at_ + 4 * (4 * lane / Shape::kSums * Shape::kSums));
  }

  __device__ bool are_in_blocks() const {
    return __all_sync(kAllLanes, ((four_.x ^ lead_) | (four_.y ^ lead_) | (four_.z ^ lead_) | (four_.w ^ lead_)) == 0);
  }

  __device__ void add(bool in_blocks, const Parts& parts, float (&sum)[Shape::kSums]) const {
    if (in_blocks) {
      add(parts, sum, [&](int group, int octet) {
        const float scale = leading_[group][octet / (Shape::kSums / 8)];
        return float2{scale, scale};
      });
    } else {
      add(parts, sum, [&](int group, int octet) {
        return load_shared<float2>(weight_at_ + 4 * (group * Shape::kColumns + 8 * octet + 2 * (threadIdx.x % 4)));
      });
    }
  }

 private:
  template <typename WeightPair>
  __device__ void add(const Parts& parts, float (&sum)[Shape::kSums], const WeightPair& weight_pair) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
#pragma unroll
      for (int j = 0; j < Shape::kSums / 4; ++j) {
        const float2 pair = weight_pair(group, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float scale = (i % 2 == 0 ? pair.x : pair.y) * in_[group][i / 2];
          sum[4 * j + i] = fmaf(parts[group][4 * j + i], scale, sum[4 * j + i]);
        }
      }
    }
  }

  uint32_t weight_at_;
  float in_[kGroups][2];
  float leading_[kGroups][2];  // The first of the weight's scales in each half of the tile.
  uint4 four_;                 // This lane's share of the weight's scales, and the first of their half.
  uint32_t lead_;
};

// Two warpgroups take turns at the tensor cores, so that one adds up its group while the other multiplies.
template <typename Shape>
struct Turns {
  static constexpr bool kTaken = Shape::kRows > kGroupRows;
  static constexpr int kThreads = Shape::kMultiplyingWarps * kWarpSize;

  __device__ static void await(int warp) {
    if (kTaken) sync_threads(1 + warp / kGroupWarps, kThreads);
  }
  __device__ static void pass_on(int warp) {
    if (kTaken) asm volatile("bar.arrive %0, %1;" ::"r"(2 - warp / kGroupWarps), "n"(kThreads) : "memory");
  }
};

// Starts the products of the groups from `first_slice` of the stage on.
template <typename Shape, int Groups>
__device__ void multiply_groups(const Work& work, const Ring& ring, int warp, int first_slice,
                                float (&parts)[Groups][Shape::kSums]) {
  const uint32_t in = ring.data(work) + warp / kGroupWarps * kGroupRows * kSliceBytes;
  const uint64_t weight = swizzled_tile(Shape::weight_at(work, ring));
  Turns<Shape>::await(warp);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSliceSteps; ++step) {
#pragma unroll
    for (int i = 0; i < Groups; ++i) {
      const uint64_t a = swizzled_tile(in + (first_slice + i) * work.in_slice_bytes) + 2 * step;
      const uint64_t b = weight + (first_slice + i) * Shape::kWeightSliceBytes / 16 + 2 * step;
      step == 0 ? multiply_afresh(parts[i], a, b) : multiply_rounded(parts[i], a, b);
    }
  }
  wgmma_commit();
  Turns<Shape>::pass_on(warp);
}

// All that can be is done between starting a product and waiting for it. A stage is released during the next one, when
// its scales have long been used, so that takes no fence.
template <typename Shape>
__device__ void accumulate_groups(const Work& work, Ring& ring, int warp, float (&sum)[Shape::kSums]) {
  using Scales = GroupScales<Shape>;
  const int lane = threadIdx.x % kWarpSize;
  const bool releases = lane < work.cluster;
  uint32_t in_use = 0;
  barrier_await(ring.filled(), ring.parity);
#pragma unroll 1
  for (int slice = work.first_slice; slice < work.slices; slice += Shape::kSlices) {
#pragma unroll
    for (int first = 0; first < Shape::kSlices; first += Scales::kGroups) {
      const Scales scales(work, ring, warp, first);
      typename Scales::Parts parts;
      multiply_groups<Shape>(work, ring, warp, first, parts);
      if (first == 0 && slice > 0 && releases) barrier_arrive_in(lane, in_use);
      const bool in_blocks = scales.are_in_blocks();
      if (first + Scales::kGroups == Shape::kSlices) {
        in_use = ring.emptied();
        ring.advance(work);
        if (slice + Shape::kSlices < work.slices) barrier_await(ring.filled(), ring.parity);
      }
      wgmma_await<0>();
#pragma unroll
      for (auto& part : parts) pin_registers(part);
      scales.add(in_blocks, parts, sum);
      pin_registers(sum);
    }
  }
  fence_async();
  release_stage<Shape>(work, in_use);
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kLeastBlocks)
    grouped_kernel(const __grid_constant__ Work work) {
  if (const int warp = threadIdx.x / kWarpSize; warp / kGroupWarps == 1) Turns<Shape>::pass_on(warp);
  run_pipeline<Shape>(work, [&](Ring& ring, int warp, int top, int column) {
    float sum[Shape::kSums] = {};
    accumulate_groups<Shape>(work, ring, warp, sum);
    store_tile<T, true>(work.product, top, column, sum);
  });
}

}  // namespace

void multiply_rounded_on_hopper(const Queue& queue, const Product& product, const HopperPlan& plan) {
  with_element(product.dtype, [&]<typename T>(T) {
    const auto launch_tiles = [&]<typename Shape>(Shape) {
      if constexpr (Shape::kGrouped) {
        launch_pipeline<Shape>(queue, grouped_kernel<T, Shape>, product, plan);
      } else {
        launch_pipeline<Shape>(queue, whole_row_kernel<T, Shape>, product, plan);
      }
    };
    product.rounded_in.grouped ? with_tile<true>(plan.tile, launch_tiles) : with_tile(plan.tile, launch_tiles);
  });
}

}  // namespace octavo::cuda
