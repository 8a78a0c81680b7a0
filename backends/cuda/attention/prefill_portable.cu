// Prefill with mma.sync. A tile's values load while its keys are scored, and the next keys while the values are summed.

#include "cuda/attention/prefill.cuh"
#include "cuda/attention/products.cuh"
#include "cuda/attention/ring.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

static_assert(kPrefillWarps == kTileBlocks, "each warp copies one block of a tile");

__device__ void await_tile() {
  commit_copies();
  await_copies<0>();
  __syncthreads();
}

template <typename T, int Width>
__global__ void __launch_bounds__(kPrefillThreads, 1) prefill(const __grid_constant__ Problem problem, float4* folds) {
  extern __shared__ __align__(128) std::byte shared[];
  const uint32_t keys = shared_address(shared), values = keys + tile_bytes(Width);
  const int own_block = threadIdx.x / kWarpSize * block_bytes(Width);
  admit_next_kernel();
  await_earlier_kernels();

  for (int round = 0;; ++round) {
    const Task task = find_task(problem, round);
    if (!task.exists()) break;
    const BlockFinder<Width> locate = {problem.layer, task, threadIdx.x / kWarpSize};
    const std::byte* source = locate(0);
    Ring<Width>::copy_block(keys + own_block, source);
    const Queries<T, Width> queries(LoadedQueries<T, Width>(problem, task));
    PrefillRows<T, Width> rows(folds + blockIdx.x * (kFoldFloatsPerBlock / 4));

    for (int tile = 0; tile < queries.tiles; ++tile) {
      await_tile();
      Ring<Width>::copy_block(values + own_block, source + block_bytes(Width));
      source = locate(tile + 1);
      Scores scores;
      score_keys<T, Width>(scores, queries.operands, keys);

      await_tile();
      if (tile + 1 < queries.tiles) Ring<Width>::copy_block(keys + own_block, source);
      rows.weigh(scores, tile, queries.positions, problem.scale);
      Weights weights;
      pack_weights<T>(weights, scores);
      rows.rescale(tile);
      add_values<T, Width>(rows.sums, weights, values);
    }
    rows.store(problem, task);
  }
}

}  // namespace

void launch_prefill_portable(const Queue& queue, const Problem& problem, float* folds) {
  with_format(problem.layer, [&]<typename T, typename Width>(T, Width) {
    launch(queue, prefill<T, Width::value>, {dim3(queue.gpu.sm_count), kPrefillThreads, 2 * tile_bytes(Width::value)},
           problem, reinterpret_cast<float4*>(folds));
  });
}

}  // namespace octavo::cuda::attention
