// The product with mma.sync and cp.async: for few rows before Hopper, for any shape that the faster kernels refuse,
// and as the yardstick that cuBLASLt's algorithms must match.

#include "cuda/linear/product.h"
#include "cuda/support/launch.cuh"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;

// Each warp takes all of a tile's rows and a quarter of its columns.
template <int Rows, int Columns, int Depth, int Stages>
struct Tile {
  static constexpr int kRows = Rows, kColumns = Columns, kDepth = Depth, kStages = Stages;
  static constexpr int kRowFragments = Rows / 16, kColumnFragments = Columns / kWarps / 8;
  static constexpr int kRowBytes = 2 * Depth;
  static constexpr int kStageBytes = (Rows + Columns) * kRowBytes;

  // Where a stage keeps 8 elements of a row; the weight's rows follow the input's. The swizzle spreads the banks.
  __device__ static uint32_t place(int row, int octet) { return row * kRowBytes + (octet ^ (row % 8)) * 16; }
};

using NarrowTile = Tile<16, 32, 128, 6>;
using WideTile = Tile<64, 128, 64, 3>;

// Copies `Count` rows of a matrix into a stage, with zeros for what lies outside it.
template <typename Shape, int Count, typename T>
__device__ void fetch_rows(uint32_t target, const T* matrix, int rows, int depth, int first_row, int first_k) {
  constexpr int kOctets = Shape::kDepth / 8;
#pragma unroll
  for (int first = 0; first < Count * kOctets; first += kThreads) {
    const int row = (first + threadIdx.x) / kOctets, octet = threadIdx.x % kOctets;
    const bool inside = first_row + row < rows && first_k + 8 * octet < depth;
    const T* source = inside ? matrix + int64_t{first_row + row} * depth + first_k + 8 * octet : matrix;
    copy_async(target + Shape::place(row, octet), source, inside);
  }
}

template <typename T, typename Shape>
__device__ void multiply_stage(uint32_t stage, float (&sum)[Shape::kRowFragments][Shape::kColumnFragments][4]) {
  const int lane = threadIdx.x % kWarpSize;
  const int first_weight_row = Shape::kRows + threadIdx.x / kWarpSize * (Shape::kColumns / kWarps);
#pragma unroll
  for (int octet = 0; octet < Shape::kDepth / 8; octet += 4) {
    uint32_t weight[Shape::kColumnFragments][4];
#pragma unroll
    for (int j = 0; j < Shape::kColumnFragments; ++j) {
      load_matrices(weight[j], stage + Shape::place(first_weight_row + 8 * j + lane % 8, octet + lane / 8));
    }
#pragma unroll
    for (int half = 0; half < 4; half += 2) {
#pragma unroll
      for (int i = 0; i < Shape::kRowFragments; ++i) {
        uint32_t in[4];
        load_matrices(in, stage + Shape::place(16 * i + lane % 16, octet + half + lane / 16));
#pragma unroll
        for (int j = 0; j < Shape::kColumnFragments; ++j) mma<T>(sum[i][j], in, weight[j][half], weight[j][half + 1]);
      }
    }
  }
}

template <typename T>
__device__ void store_output(const Product& product, int row, int column, float sum) {
  if (row >= product.rows || column >= product.columns) return;
  if (product.bias != nullptr) sum += to_float(static_cast<const T*>(product.bias)[column]);
  const int64_t at = int64_t{row} * product.columns + column;
  if (product.epilogue == Epilogue::kF32) {
    static_cast<float*>(product.out)[at] = sum;
  } else {
    static_cast<T*>(product.out)[at] = from_float<T>(sum);
  }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__(kThreads) product_kernel(const Product product) {
  extern __shared__ __align__(128) unsigned char shared[];
  const int first_row = blockIdx.x * Shape::kRows, first_column = blockIdx.y * Shape::kColumns;
  const int steps = ceil_div(product.depth, Shape::kDepth);
  const auto stage = [&](int step) { return shared_address(shared) + step % Shape::kStages * Shape::kStageBytes; };

  admit_next_kernel();
  await_earlier_kernels();
  float sum[Shape::kRowFragments][Shape::kColumnFragments][4] = {};
#pragma unroll 1
  for (int step = 1 - Shape::kStages; step < steps; ++step) {
    await_copies<Shape::kStages - 2>();
    __syncthreads();
    if (const int ahead = step + Shape::kStages - 1; ahead < steps) {
      fetch_rows<Shape, Shape::kRows>(stage(ahead), static_cast<const T*>(product.in), product.rows, product.depth,
                                      first_row, ahead * Shape::kDepth);
      fetch_rows<Shape, Shape::kColumns>(stage(ahead) + Shape::kRows * Shape::kRowBytes,
                                         static_cast<const T*>(product.weight), product.columns, product.depth,
                                         first_column, ahead * Shape::kDepth);
    }
    commit_copies();
    if (step >= 0) multiply_stage<T, Shape>(stage(step), sum);
  }

  const int row = first_row + threadIdx.x % kWarpSize / 4;
  const int column = first_column + threadIdx.x / kWarpSize * (Shape::kColumns / kWarps) + 2 * (threadIdx.x % 4);
#pragma unroll
  for (int i = 0; i < Shape::kRowFragments; ++i) {
#pragma unroll
    for (int j = 0; j < Shape::kColumnFragments; ++j) {
#pragma unroll
      for (int e = 0; e < 4; ++e)
        store_output<T>(product, row + 16 * i + e / 2 * 8, column + 8 * j + e % 2, sum[i][j][e]);
    }
  }
}

template <typename Shape>
void launch_tiles(const Queue& queue, const Product& product) {
  const LaunchShape shape = {
      .grid = dim3(ceil_div(product.rows, Shape::kRows), ceil_div(product.columns, Shape::kColumns)),
      .block = kThreads,
      .shared_bytes = Shape::kStages * Shape::kStageBytes};
  with_element(product.dtype, [&]<typename T>(T) { launch(queue, product_kernel<T, Shape>, shape, product); });
}

}  // namespace

void multiply_portably(const Queue& queue, const Product& product) {
  if (product.rows <= 2 * NarrowTile::kRows) {
    launch_tiles<NarrowTile>(queue, product);
  } else {
    launch_tiles<WideTile>(queue, product);
  }
}

}  // namespace octavo::cuda
