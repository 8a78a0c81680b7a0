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
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      in_[half] = in.scaled_by_row() ? in.scales[top + 8 * half + lane / 4] : in.fixed_scale;
    }
  }

  __device__ void apply(float (&sum)[Sums]) const {
#pragma unroll
    for (int j = 0; j < Sums / 4; ++j) {
      const int holder = j % 8 * 4 + threadIdx.x % 4;
      const float pair[] = {__shfl_sync(kAllLanes, weight_[j / 8].x, holder),
                            __shfl_sync(kAllLanes, weight_[j / 8].y, holder)};
#pragma unroll
      for (int i = 0; i < 4; ++i) sum[4 * j + i] = sum[4 * j + i] * pair[i % 2] * in_[i / 2];
    }
  }

 private:
  static constexpr int kPairs = ceil_div(Sums, kWarpSize);

  float2 weight_[kPairs];
  float in_[2];
};

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kLeastBlocks)
    whole_row_kernel(const __grid_constant__ Work work) {
  run_pipeline<Shape>(work, [&](Ring& ring, int warp, int top, int column) {
    const TileScales<Shape::kSums> scales(work.product, top, column);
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
    scales.apply(sum);
    store_tile<T, true>(work.product, top, column, sum);
  });
}

template <typename Value>
__device__ Value load_shared(uint32_t address) {
  return *static_cast<const Value*>(__cvta_shared_to_generic(address));
}

// Adds the sums of one group, which is this slice of the ring's stage.
template <typename Shape>
__device__ void add_group(const Work& work, const Ring& ring, int warp, int slice, const float (&part)[Shape::kSums],
                          float (&sum)[Shape::kSums]) {
  const int lane = threadIdx.x % kWarpSize;
  const uint32_t in_at = Shape::in_scales_at(work, ring) + 4 * (slice * Shape::kRows + 16 * warp + lane / 4);
  const uint32_t weight_at = Shape::weight_scales_at(work, ring) + 4 * (slice * Shape::kColumns + 2 * (lane % 4));
  const float in[] = {load_shared<float>(in_at), load_shared<float>(in_at + 4 * 8)};
#pragma unroll
  for (int j = 0; j < Shape::kSums / 4; ++j) {
    const auto pair = load_shared<float2>(weight_at + 4 * 8 * j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum[4 * j + i] = fmaf(part[4 * j + i], (i % 2 == 0 ? pair.x : pair.y) * in[i / 2], sum[4 * j + i]);
    }
  }
}

// While one warpgroup adds up its group, the other has the tensor cores. Narrow tiles multiply several groups at once.
template <typename Shape>
__device__ void add_stage(const Work& work, const Ring& ring, int warp, float (&sum)[Shape::kSums]) {
  constexpr int kAtOnce = std::min(Shape::kSlices, 64 / Shape::kSums);
  const uint32_t in = ring.data(work) + warp / kGroupWarps * kGroupRows * kSliceBytes;
  const uint64_t weight = swizzled_tile(Shape::weight_at(work, ring));
#pragma unroll
  for (int first = 0; first < Shape::kSlices; first += kAtOnce) {
    float parts[kAtOnce][Shape::kSums];
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSliceSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint64_t a = swizzled_tile(in + (first + i) * work.in_slice_bytes) + 2 * step;
        const uint64_t b = weight + (first + i) * Shape::kWeightSliceBytes / 16 + 2 * step;
        step == 0 ? multiply_afresh(parts[i], a, b) : multiply_rounded(parts[i], a, b);
      }
    }
    wgmma_commit();
    wgmma_await<0>();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      pin_registers(parts[i]);
      add_group<Shape>(work, ring, warp, first + i, parts[i], sum);
    }
    pin_registers(sum);
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kLeastBlocks)
    grouped_kernel(const __grid_constant__ Work work) {
  run_pipeline<Shape>(work, [&](Ring& ring, int warp, int top, int column) {
    float sum[Shape::kSums] = {};
#pragma unroll 1
    for (int slice = work.first_slice; slice < work.slices; slice += Shape::kSlices) {
      barrier_await(ring.filled(), ring.parity);
      add_stage<Shape>(work, ring, warp, sum);
      fence_async();
      release_stage<Shape>(work, ring.emptied());
      ring.advance(work);
    }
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
