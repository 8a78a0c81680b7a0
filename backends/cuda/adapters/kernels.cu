// Both kernels are bound by latency. So they load their factors while earlier kernels run, straight into the tensor
// cores' registers, and leave shared memory to the product beside them. A lane takes neighbouring elements of K where
// `mma` would have scattered ones: both operands agree on that, which is all that matters.

#include "cuda/adapters/kernels.h"
#include "cuda/support/launch.cuh"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::adapters {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStepSums = kTileRows * kRankStep;
// Four lanes share 32 elements of a row, 8 each.
constexpr int kChunk = 32;
constexpr int kDepthChunks = kSegmentDepth / kWarps / kChunk;
constexpr int kColumnChunks = kBlockColumns / kWarps / kChunk;
constexpr int kSegmentsAtOnce = 8;

__device__ int warp() { return threadIdx.x / kWarpSize; }
__device__ int quad() { return threadIdx.x % kWarpSize / 4; }
__device__ int in_quad() { return threadIdx.x % 4; }

// A block's tile is its x.
struct Task {
  const Tile& tile;
  int part;
  Header header;
  const uint16_t* bank;

  __device__ Task(const Problem& problem, int part_index)
      : tile(problem.tiles[blockIdx.x]),
        part(part_index),
        header(tile.count > 0 ? problem.headers[tile.bank * problem.sites + part] : Header{}),
        bank(problem.banks + tile.bank * problem.bank_elements) {}

  // One of the two that this lane has a share of, or -1.
  __device__ int row(int half) const { return quad() + 8 * half < tile.count ? tile.rows[quad() + 8 * half] : -1; }

  __device__ float* sums(const Problem& problem, int step) const {
    return problem.sums + blockIdx.x * problem.tile_sums() +
           (part * problem.rank_steps + step) * problem.segments() * kStepSums;
  }
};

// A block without work leaves at once, to make room for the next kernel. But one of the grid must wait.
__device__ void leave() {
  if (blockIdx.x == 0 && blockIdx.y == 0 && blockIdx.z == 0) await_earlier_kernels();
}

// This lane's share of its warp's quarter of a segment, in two rows. It is zero past their end, and in row -1.
struct DepthShare {
  uint4 octets[2][kDepthChunks];

  __device__ DepthShare(const uint16_t* matrix, int depth, const int (&rows)[2]) {
    const int first = blockIdx.y * kSegmentDepth + warp() * kDepthChunks * kChunk + 8 * in_quad();
#pragma unroll
    for (int i = 0; i < 2 * kDepthChunks; ++i) {
      const int half = i % 2, column = first + i / 2 * kChunk;
      const auto* const source = reinterpret_cast<const uint4*>(matrix + int64_t{rows[half]} * depth + column);
      octets[half][i / 2] = column < depth && rows[half] >= 0 ? *source : uint4{};
    }
  }
};

// A block for each tile, segment, and step of each part's rank.
template <typename T>
__global__ void __launch_bounds__(kThreads, 3) shrink_kernel(const __grid_constant__ Problem problem) {
  __shared__ float4 later_sums[kWarps - 1][2][kWarpSize];
  admit_next_kernel();
  const Task task(problem, blockIdx.z / problem.rank_steps);
  const int step = blockIdx.z % problem.rank_steps, rank = step * kRankStep + quad(), lane = threadIdx.x % kWarpSize;
  if (step * kRankStep >= task.header.rank) return leave();
  const DepthShare down(task.bank + problem.parts[task.part].down, problem.depth, {rank, rank + 8});
  const int rows[2] = {task.row(0), task.row(1)};
  await_earlier_kernels();

  const DepthShare in(problem.in, problem.depth, rows);
  float sums[2][4] = {};
#pragma unroll
  for (int i = 0; i < 2 * kDepthChunks; ++i) {
    const uint4 upper = in.octets[0][i / 2], lower = in.octets[1][i / 2], factors = down.octets[i % 2][i / 2];
    mma<T>(sums[i % 2], {upper.x, lower.x, upper.y, lower.y}, factors.x, factors.y);
    mma<T>(sums[i % 2], {upper.z, lower.z, upper.w, lower.w}, factors.z, factors.w);
  }
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    if (warp() > 0) later_sums[warp() - 1][j][lane] = {sums[j][0], sums[j][1], sums[j][2], sums[j][3]};
  }
  __syncthreads();
  if (warp() > 0) return;
  float* const out = task.sums(problem, step) + blockIdx.y * kStepSums + quad() * kRankStep + 2 * in_quad();
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    float4 total = {sums[j][0], sums[j][1], sums[j][2], sums[j][3]};
#pragma unroll
    for (const auto& later : later_sums) {
      const float4 more = later[j][lane];
      total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
    }
    *reinterpret_cast<float2*>(out + 8 * j) = {total.x, total.y};
    *reinterpret_cast<float2*>(out + 8 * j + 8 * kRankStep) = {total.z, total.w};
  }
}

// Each thread adds up two neighbouring sums of each step.
template <typename T>
__device__ void fold_segments(const Problem& problem, const Task& task, uint32_t* folded) {
  static_assert(2 * kThreads == kStepSums);
  for (int step = 0; step * kRankStep < task.header.rank; ++step) {
    const float2* const sums = reinterpret_cast<const float2*>(task.sums(problem, step)) + threadIdx.x;
    float2 total = {};
    for (int first = 0; first < problem.segments(); first += kSegmentsAtOnce) {
      float2 loaded[kSegmentsAtOnce];
#pragma unroll
      for (int i = 0; i < kSegmentsAtOnce; ++i) {
        loaded[i] = first + i < problem.segments() ? sums[(first + i) * kThreads] : float2{};
      }
#pragma unroll
      for (const float2 sum : loaded) total = {total.x + sum.x, total.y + sum.y};
    }
    folded[step * kThreads + threadIdx.x] = pack<T>(total.x, total.y);
  }
  __syncthreads();
}

// What a lane gives to a chunk of columns' four products, so that it gets 8 neighbouring columns of their results.
struct UpShare {
  uint2 quartets[4];

  __device__ void load(const Task& task, const Part& part, int first_column, int step) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int column = min(first_column + quad() / 2 * 8 + 2 * j + quad() % 2, part.width - 1);
      const uint16_t* const row = task.bank + part.up + int64_t{column} * task.header.rank;
      quartets[j] = *reinterpret_cast<const uint2*>(row + step * kRankStep + 4 * in_quad());
    }
  }

  template <typename T>
  __device__ void multiply(float (&sums)[4][4], const uint32_t* folded, int step) const {
    const uint2* const rows = reinterpret_cast<const uint2*>(folded + step * kThreads) + threadIdx.x % kWarpSize;
    const uint2 upper = rows[0], lower = rows[kWarpSize];
#pragma unroll
    for (int j = 0; j < 4; ++j) mma<T>(sums[j], {upper.x, lower.x, upper.y, lower.y}, quartets[j].x, quartets[j].y);
  }
};

// A block for each tile and each kBlockColumns of a part. If `Aligned`, all parts begin and end on 16 bytes.
template <typename T, bool Aligned>
__global__ void __launch_bounds__(kThreads) expand_kernel(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(8) uint32_t folded[];
  admit_next_kernel();
  int index = problem.part_count - 1;
  while (problem.parts[index].first_block > blockIdx.y) --index;
  const Task task(problem, index);
  if (task.header.rank == 0) return leave();
  const Part& part = problem.parts[index];
  const int first = (blockIdx.y - part.first_block) * kBlockColumns + warp() * kColumnChunks * kChunk;
  UpShare ups[kColumnChunks];
#pragma unroll
  for (int i = 0; i < kColumnChunks; ++i) ups[i].load(task, part, first + i * kChunk, 0);
  T* rows[2];
  int room[2];  // The columns that are left from there.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = task.row(half), column = first + 8 * in_quad();
    rows[half] = reinterpret_cast<T*>(problem.out) + int64_t{row} * problem.width + part.first_column + column;
    room[half] = row >= 0 ? part.width - column : 0;
  }
  await_earlier_kernels();

  uint4 bases[kColumnChunks][2] = {};
#pragma unroll
  for (int i = 0; i < 2 * kColumnChunks; ++i) {
    const int half = i % 2, at = i / 2 * kChunk;
    if (Aligned && at < room[half]) bases[i / 2][half] = *reinterpret_cast<const uint4*>(rows[half] + at);
  }
  fold_segments<T>(problem, task, folded);
#pragma unroll
  for (int i = 0; i < kColumnChunks; ++i) {
    float sums[4][4] = {};
    ups[i].multiply<T>(sums, folded, 0);
#pragma unroll 2
    for (int step = 1; step * kRankStep < task.header.rank; ++step) {
      ups[i].load(task, part, first + i * kChunk, step);
      ups[i].multiply<T>(sums, folded, step);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* const out = rows[half] + i * kChunk;
      Octet x = unpack<T>(bases[i][half]);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const bool singly = !Aligned && i * kChunk + e < room[half];
        x.at[e] = fmaf(sums[e / 2][2 * half + e % 2], task.header.scale, singly ? to_float(out[e]) : x.at[e]);
        if (singly) out[e] = from_float<T>(x.at[e]);
      }
      if (Aligned && i * kChunk < room[half]) store_octet(out, x);
    }
  }
}

}  // namespace

void shrink(const Queue& queue, const Problem& problem, int tiles) {
  const LaunchShape shape = {dim3(tiles, problem.segments(), problem.part_count * problem.rank_steps), kThreads};
  with_element(problem.dtype, [&]<typename T>(T) { launch(queue, shrink_kernel<T>, shape, problem); });
}

void expand(const Queue& queue, const Problem& problem, int tiles) {
  bool aligned = problem.width % 8 == 0;
  for (int i = 0; i < problem.part_count; ++i) aligned &= problem.parts[i].width % 8 == 0;
  const Part& last = problem.parts[problem.part_count - 1];
  const LaunchShape shape = {dim3(tiles, last.first_block + ceil_div(last.width, kBlockColumns)), kThreads,
                             problem.rank_steps * kStepSums * int{sizeof(uint16_t)}};
  with_element(problem.dtype, [&]<typename T>(T) {
    launch(queue, aligned ? expand_kernel<T, true> : expand_kernel<T, false>, shape, problem);
  });
}

}  // namespace octavo::cuda::adapters
