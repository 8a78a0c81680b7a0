// Prefill with mma.sync. A tile's values load while its keys are scored, and the next keys while the values are summed.

#include "cuda/attention/prefill.cuh"
#include "cuda/attention/products.cuh"
#include "cuda/attention/ring.cuh"
#include "cuda/attention/sparse/reach.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

// The part of each tile that a warp brings to shared memory.
template <typename T, int Width>
class TileShare {
 public:
  template <typename Keys>
  __device__ static const std::byte* find_keys(const typename Keys::Source& problem, const Task& task,
                                               const Keys& reach, int tile) {
    return reach.find(problem, task, tile, warp() * kKeys / kBlockKeys) +
           warp() * kBytes % block_bytes(Width, kIsFp8<T>);
  }

  __device__ static void start_copy(uint32_t tile, const std::byte* source) {
    copy_by_warp<kBytes>(tile + (warp() + 1) * kRoom - kBytes, source);
  }

  // For the whole block to call.
  __device__ static void await_tile(uint32_t tile) {
    commit_copies();
    await_copies<0>();
    if constexpr (kIsFp8<T>) {
      __syncwarp();
      widen_in_place<Width, kKeys>(generic_address(tile + warp() * kRoom));
    }
    __syncthreads();
  }

 private:
  static constexpr int kKeys = tile_keys(Width) / kPrefillWarps;
  static constexpr int kRoom = tile_bytes(Width) / kPrefillWarps, kBytes = tile_bytes(Width, kIsFp8<T>) / kPrefillWarps;
  __device__ static unsigned warp() { return threadIdx.x / kWarpSize; }
};

template <typename T, int Width, typename Keys>
__global__ void __launch_bounds__(kPrefillThreads, 1)
    prefill(const __grid_constant__ typename Keys::Source problem, float* totals) {
  using Share = TileShare<T, Width>;
  extern __shared__ __align__(128) std::byte shared[];
  const uint32_t keys = shared_address(shared), values = keys + tile_bytes(Width);
  admit_next_kernel();
  await_earlier_kernels();

  for (int round = 0;; ++round) {
    const Task task = find_task(problem, round);
    if (!task.exists()) break;
    const Keys reach(problem, task);
    const std::byte* source = Share::find_keys(problem, task, reach, reach.first_tile());
    Share::start_copy(keys, source);
    const Queries<T, Width, Keys> queries(problem.layer, {problem, task});
    PrefillRows<T, Width, Keys> rows(problem, reach, own_totals<Width>(totals));

    for (int tile = reach.first_tile(); tile < reach.end_tile(); ++tile) {
      Share::await_tile(keys);
      Share::start_copy(values, source + block_bytes(Width, kIsFp8<T>));
      source = Share::find_keys(problem, task, reach, tile + 1);
      Scores<Width> scores;
      score_keys<T, Width>(scores, [&](int step) -> auto& { return queries.operands[step]; }, keys);

      Share::await_tile(values);
      if (tile + 1 < reach.end_tile()) Share::start_copy(keys, source);
      rows.weigh(scores, tile, queries);
      Weights<Width> weights;
      pack_weights<T>(weights, scores);
      rows.rescale(tile);
      add_values<T, Width>(rows.sums, weights, values);
    }
    rows.store(task);
  }
}

template <template <int> typename Keys, typename Source>
void launch_tasks(const Queue& queue, const Source& problem, int blocks, float* totals) {
  with_format(problem.layer, [&]<typename T, typename Width>(T, Width) {
    launch(queue, prefill<T, Width::value, Keys<Width::value>>,
           {dim3(blocks), kPrefillThreads, 2 * tile_bytes(Width::value)}, problem, totals);
  });
}

}  // namespace

void launch_prefill_portable(const Queue& queue, const Problem& problem, float* totals) {
  launch_tasks<DenseReach>(queue, problem, queue.gpu.sm_count, totals);
}

void launch_prefill_portable(const Queue& queue, const SparseProblem& problem) {
  launch_tasks<SparseReach>(queue, problem, problem.tasks(), nullptr);
}

}  // namespace octavo::cuda::attention
