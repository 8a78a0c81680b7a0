// The product of 16-bit operands on Hopper.

#include "cuda/linear/epilogue.cuh"
#include "cuda/linear/pipeline.cuh"
#include "cuda/linear/wgmma.cuh"

namespace octavo::cuda {
namespace {

using namespace pipeline;

template <typename T, typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kLeastBlocks)
    product_kernel(const __grid_constant__ Work work) {
  run_pipeline<Shape>(work, [&](Ring& ring, int warp, int top, int column) {
    float sum[Shape::kSums];
    accumulate<Shape>(work, ring, warp, sum, [](auto& sums, uint64_t a, uint64_t b) { multiply_tiles<T>(sums, a, b); });
    store_tile<T, false>(work.product, top, column, sum);
  });
}

}  // namespace

void multiply_on_hopper(const Queue& queue, const Product& product, const HopperPlan& plan) {
  with_element(product.dtype, [&]<typename T>(T) {
    with_tile(plan.tile,
              [&]<typename Shape>(Shape) { launch_pipeline<Shape>(queue, product_kernel<T, Shape>, product, plan); });
  });
}

}  // namespace octavo::cuda
