#include "cuda/cache/clone.h"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 256;

__device__ void copy_chunks(uint4* __restrict__ to, const uint4* __restrict__ from, int count) {
#pragma unroll 4
  for (int chunk = threadIdx.x; chunk < count; chunk += kThreads) to[chunk] = from[chunk];
}

// A block for each cell.
__global__ void __launch_bounds__(kThreads) clone_kernel(const CacheLayout cache, const Clone* clones) {
  __shared__ Clone clone;
  if (threadIdx.x == 0) clone = clones[blockIdx.x];
  __syncthreads();
  copy_chunks(reinterpret_cast<uint4*>(cache.cell(blockIdx.y, clone.to)),
              reinterpret_cast<const uint4*>(cache.cell(blockIdx.y, clone.from)),
              cache.shape.cell_bytes / sizeof(uint4));
}

}  // namespace

void clone_pages(const Queue& queue, const CacheLayout& cache, std::span<const Clone> clones) {
  const LaunchShape shape = {.grid = dim3(clones.size(), cache.shape.planes), .block = kThreads, .overlaps = false};
  launch(queue, clone_kernel, shape, cache, clones.data());
}

}  // namespace octavo::cuda
