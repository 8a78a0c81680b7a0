// Prefill with mma.sync. A tile's values load while its keys are scored, and the next keys while the values are summed.

#include "cuda/attention/prefill.cuh"
#include "cuda/attention/products.cuh"
#include "cuda/attention/ring.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

__device__ void await_tile() {
  commit_copies();
  await_copies<0>();
  __syncthreads();
}

template <typename T, int Width>
__global__ void __launch_bounds__(kPrefillThreads, 1) prefill(const __grid_constant__ Problem problem, float* totals) {
  extern __shared__ __align__(128) std::byte shared[];
  const uint32_t keys = shared_address(shared), values = keys + tile_bytes(Width);
  constexpr int kCopyBytes = tile_bytes(Width) / kPrefillWarps;  // Of each tile, for each warp.
  const unsigned own = threadIdx.x / kWarpSize * kCopyBytes;
  admit_next_kernel();
  await_earlier_kernels();

  for (int round = 0;; ++round) {
    const Task task = find_task(problem, round);
    if (!task.exists()) break;
    const Reach<Width> reach(problem.layer, task);
    const auto locate = [&](int tile) {
      return reach.find(problem.layer, task, tile, own / block_bytes(Width)) + own % block_bytes(Width);
    };
    const std::byte* source = locate(reach.first_tile());
    copy_by_warp<kCopyBytes>(keys + own, source);
    const Queries<T, Width> queries(LoadedQueries<T, Width>(problem, task));
    PrefillRows<T, Width> rows(problem, reach, own_totals<Width>(totals));

    for (int tile = reach.first_tile(); tile < reach.end_tile(); ++tile) {
      await_tile();
      copy_by_warp<kCopyBytes>(values + own, source + block_bytes(Width));
      source = locate(tile + 1);
      Scores<Width> scores;
      score_keys<T, Width>(scores, [&](int step) -> auto& { return queries.operands[step]; }, keys);

      await_tile();
      if (tile + 1 < reach.end_tile()) copy_by_warp<kCopyBytes>(keys + own, source);
      rows.weigh(scores, tile, queries.positions);
      Weights<Width> weights;
      pack_weights<T>(weights, scores);
      rows.rescale(tile);
      add_values<T, Width>(rows.sums, weights, values);
    }
    rows.store(task);
  }
}

}  // namespace

void launch_prefill_portable(const Queue& queue, const Problem& problem, float* totals) {
  with_format(problem.layer, [&]<typename T, typename Width>(T, Width) {
    launch(queue, prefill<T, Width::value>, {dim3(queue.gpu.sm_count), kPrefillThreads, 2 * tile_bytes(Width::value)},
           problem, totals);
  });
}

}  // namespace octavo::cuda::attention
