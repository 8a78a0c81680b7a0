// From scores to groups of visits, and from the visits' results back to rows.

#include <algorithm>

#include "cuda/experts/kernels.h"
#include "cuda/rowwise/activation.cuh"
#include "cuda/support/launch.cuh"
#include "cuda/support/order.cuh"
#include "cuda/support/reduce.cuh"

namespace octavo::cuda {
namespace {

constexpr int kFewestRouteWarps = 4;
constexpr int kMostRouteWarps = 32;
constexpr int kMostRowsAlone = 16;
constexpr int kCombineThreads = 128;

static_assert(kMaxChosenExperts + kMaxSharedExperts <= kWarpSize, "a lane for each way");

// Keys sort as the scores do, with NaN as -inf, and leave 0 for an expert that is absent or taken.
__device__ uint32_t key_of(float score) { return to_ordered(fmaxf(score, -INFINITY)); }

struct Choice {
  int expert;
  float share;
};

// A warp ranks one row's scores, `Held` of them in each lane. Lane w gets way w.
template <int Held>
__device__ Choice choose(const Routing& routing, const float* scores) {
  const int lane = threadIdx.x % kWarpSize;
  const int shared_expert = routing.count + lane - routing.chosen;
  const float shared_score = lane >= routing.chosen && lane < routing.ways() ? scores[shared_expert] : 0.0F;
  float held[Held];
  uint32_t keys[Held];
#pragma unroll
  for (int i = 0; i < Held; ++i)
    held[i] = i * kWarpSize + lane < routing.count ? scores[i * kWarpSize + lane] : -INFINITY;
#pragma unroll
  for (int i = 0; i < Held; ++i) keys[i] = i * kWarpSize + lane < routing.count ? key_of(held[i]) : 0;

  int expert = 0;
  float score = -INFINITY;
#pragma unroll 1
  for (int way = 0; way < routing.chosen; ++way) {
    uint32_t best = 0;
#pragma unroll
    for (const uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(kAllLanes, best);
    int winner = kMaxRoutedExperts;
#pragma unroll
    for (int i = Held - 1; i >= 0; --i) winner = keys[i] == best ? i * kWarpSize + lane : winner;
    winner = __reduce_min_sync(kAllLanes, winner);
#pragma unroll
    for (int i = 0; i < Held; ++i) keys[i] = i * kWarpSize + lane == winner ? 0 : keys[i];
    if (lane == way) {
      expert = winner;
      score = from_ordered(best);
    }
  }

  const float top = __shfl_sync(kAllLanes, score, 0);
  const float weight = expf(score - top);
  float total = weight;
  if (!routing.renormalise) {
    total = 0.0F;
#pragma unroll
    for (const float other : held) total += expf(other - top);
  }
  total = Sum::over_warp(total);
  if (lane < routing.chosen) return {expert, __fdividef(weight, total)};
  return {shared_expert, times_sigmoid(1.0F, shared_score)};
}

// Cuts each group into tiles. `used` is in shared memory, and zero.
template <typename Size>
__device__ void list_tiles(const Routing& routing, int& used, const Size& size_of) {
  const Groups& groups = routing.groups;
  for (int expert = threadIdx.x; expert < routing.experts(); expert += blockDim.x) {
    const int size = size_of(expert);
    if (size == 0) continue;
    const int tiles = ceil_div(size, groups.tile_rows);
    const int first = atomicAdd(&used, tiles);
#pragma unroll 1
    for (int tile = first; tile < first + tiles; ++tile) groups.of_tile[tile] = {expert, size, first, tiles};
  }
  __syncthreads();
#pragma unroll 1
  for (int tile = used + threadIdx.x; tile < groups.most_tiles; tile += blockDim.x) groups.of_tile[tile] = {};
}

// A warp for each row. A block that is alone counts in shared memory only; of several, the last lists the tiles.
template <int Held>
__global__ void __launch_bounds__(kMostRouteWarps* kWarpSize) route_kernel(const Routing routing) {
  __shared__ int sizes[kMaxRoutedExperts + kMaxSharedExperts];
  __shared__ int tiles_used;
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / kWarpSize, way = threadIdx.x % kWarpSize;
  const bool is_real = row < routing.rows && routing.batch_rows[row].slot >= 0;
  for (int expert = threadIdx.x; expert < routing.experts(); expert += blockDim.x) sizes[expert] = 0;
  if (threadIdx.x == 0) tiles_used = 0;
  __syncthreads();
  // Admitted any sooner, the product's blocks would crowd onto the few multiprocessors that earlier kernels leave free.
  await_earlier_kernels();
  admit_next_kernel();

  const Choice choice = is_real ? choose<Held>(routing, routing.scores + int64_t{row} * routing.experts()) : Choice{};
  const bool visits = is_real && way < routing.ways();
  int rank = visits ? atomicAdd(&sizes[choice.expert], 1) : 0;
  __syncthreads();

  const bool is_alone = gridDim.x == 1;
  bool is_last = true;
  if (!is_alone) {
    for (int expert = threadIdx.x; expert < routing.experts(); expert += blockDim.x) {
      if (sizes[expert] > 0) sizes[expert] = atomicAdd(&routing.totals[expert], sizes[expert]);
    }
    __threadfence();
    __syncthreads();
    if (visits) rank += sizes[choice.expert];
    uint32_t* arrivals = &routing.totals[routing.experts()];
    is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, gridDim.x - 1) == gridDim.x - 1);
    __threadfence();
  }
  if (visits) {
    const int visit = row * routing.ways() + way;
    routing.groups.visits[int64_t{choice.expert} * routing.groups.capacity + rank] = visit;
    routing.shares[visit] = choice.share;
  }
  if (!is_last) return;
  list_tiles(routing, tiles_used,
             [&](int expert) -> int { return is_alone ? sizes[expert] : atomicExch(&routing.totals[expert], 0); });
}

// A thread for each octet of each row.
template <typename T>
__global__ void __launch_bounds__(kCombineThreads)
    combine_kernel(T* out, const T* results, const float* shares, const BatchRow* batch_rows, int ways, int width) {
  constexpr int kAtOnce = 10;
  admit_next_kernel();
  const int64_t row = blockIdx.x;
  const int column = 8 * (blockIdx.y * kCombineThreads + threadIdx.x);
  const int visited = batch_rows[row].slot >= 0 ? ways : 0;
  await_earlier_kernels();
  if (column >= width) return;
  Octet sum = {};
#pragma unroll 1
  for (int first = 0; first < visited; first += kAtOnce) {
    uint4 words[kAtOnce] = {};
    float share[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= visited) continue;
      words[i] = *reinterpret_cast<const uint4*>(results + (row * ways + first + i) * width + column);
      share[i] = shares[row * ways + first + i];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Octet result = unpack<T>(words[i]);
#pragma unroll
      for (int e = 0; e < 8; ++e) sum.at[e] = fmaf(share[i], result.at[e], sum.at[e]);
    }
  }
  store_octet(out + row * width + column, sum);
}

}  // namespace

void route(const Queue& queue, const Routing& routing) {
  // One block spares the trips to global counters, until its warps queue for the multiprocessor.
  const int wanted = routing.rows <= kMostRowsAlone ? routing.rows : routing.rows / queue.gpu.sm_count;
  const int warps = std::clamp(wanted, kFewestRouteWarps, kMostRouteWarps);
  const int held = ceil_div(routing.count, kWarpSize);
  const auto kernel = held <= 4   ? route_kernel<4>
                      : held <= 8 ? route_kernel<8>
                                  : route_kernel<kMaxRoutedExperts / kWarpSize>;
  launch(queue, kernel, {.grid = ceil_div(routing.rows, warps), .block = warps * kWarpSize}, routing);
}

void combine(const Queue& queue, const Routing& routing, OctavoDType dtype, int width, const void* results, void* out) {
  const LaunchShape shape = {.grid = dim3(routing.rows, ceil_div(width, 8 * kCombineThreads)),
                             .block = kCombineThreads};
  with_element(dtype, [&]<typename T>(T) {
    launch(queue, combine_kernel<T>, shape, static_cast<T*>(out), static_cast<const T*>(results), routing.shares,
           routing.batch_rows, routing.ways(), width);
  });
}

}  // namespace octavo::cuda
