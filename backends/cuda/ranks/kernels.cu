#include "cuda/ranks/kernels.h"
#include "cuda/support/element.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kJoinedPerThread = 4;

template <typename T>
__global__ void sum_kernel(T* out, const T* parts, size_t count, int ranks) {
  admit_next_kernel();
  await_earlier_kernels();
  const size_t first = 8 * (size_t{blockIdx.x} * kThreads + threadIdx.x);
  if (first >= count) return;
  Octet sum = load_octet(parts + first);
#pragma unroll 4
  for (int rank = 1; rank < ranks; ++rank) {
    const Octet part = load_octet(parts + rank * count + first);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.at[i] += part.at[i];
  }
  store_octet(out + first, sum);
}

// Rows need not be aligned, so a thread's elements lie a block apart.
__global__ void join_kernel(float* out, const float* parts, int width, int part_width) {
  admit_next_kernel();
  await_earlier_kernels();
  const size_t row = blockIdx.x, rows = gridDim.x;
#pragma unroll
  for (int i = 0; i < kJoinedPerThread; ++i) {
    const int column = (blockIdx.y * kJoinedPerThread + i) * kThreads + threadIdx.x;
    if (column >= width) return;
    out[row * width + column] = parts[(column / part_width * rows + row) * part_width + column % part_width];
  }
}

}  // namespace

void sum_parts(const Queue& queue, OctavoDType dtype, void* out, const void* parts, size_t count, int ranks) {
  const LaunchShape shape = {
      .grid = static_cast<unsigned>(ceil_div(count, 8 * kThreads)), .block = kThreads, .overlaps = false};
  with_element(dtype, [&]<typename T>(T) {
    launch(queue, sum_kernel<T>, shape, static_cast<T*>(out), static_cast<const T*>(parts), count, ranks);
  });
}

void join_parts(const Queue& queue, const Rows& out, const float* parts, int part_width) {
  const LaunchShape shape = {
      .grid = dim3(out.count, ceil_div(out.width, kJoinedPerThread * kThreads)), .block = kThreads, .overlaps = false};
  launch(queue, join_kernel, shape, static_cast<float*>(out.data), parts, out.width, part_width);
}

}  // namespace octavo::cuda
