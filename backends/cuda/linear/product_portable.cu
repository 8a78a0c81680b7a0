// The product with mma.sync and cp.async: for few rows before Hopper, for any shape that the faster kernels refuse,
// and as the yardstick that cuBLASLt's algorithms must match. INT8 operands take the same paths, with two numbers in
// the place of each element.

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
template <typename Shape, int Count>
__device__ void fetch_rows(uint32_t target, const void* data, int rows, int depth, int first_row, int first_k) {
  const auto* matrix = static_cast<const uint16_t*>(data);
  constexpr int kOctets = Shape::kDepth / 8;
#pragma unroll
  for (int first = 0; first < Count * kOctets; first += kThreads) {
    const int row = (first + threadIdx.x) / kOctets, octet = threadIdx.x % kOctets;
    const bool inside = first_row + row < rows && first_k + 8 * octet < depth;
    const uint16_t* source = inside ? matrix + int64_t{first_row + row} * depth + first_k + 8 * octet : matrix;
    copy_async(target + Shape::place(row, octet), source, inside);
  }
}

// As for 16-bit elements, but over 32 signed bytes.
template <typename T>
__device__ void mma(int32_t (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
using cuda::mma;

template <typename T, typename Shape, typename Sum>
__device__ void multiply_stage(uint32_t stage, Sum (&sum)[Shape::kRowFragments][Shape::kColumnFragments][4]) {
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

template <typename T, typename Sum>
__device__ void store_output(const Product& product, int row, int column, Sum total) {
  if (row >= product.rows || column >= product.columns) return;
  auto sum = static_cast<float>(total);
  if constexpr (std::is_integral_v<Sum>) {
    const RoundedRows& in = product.rounded_in;
    const float scale = __ldg(product.rounded_weight.scales + column);
    sum = in.scaled_by_row() ? sum * scale * in.scales[row] : sum * (scale * in.fixed_scale);
  }
  if (product.bias != nullptr) sum += to_float(static_cast<const T*>(product.bias)[column]);
  const int64_t at = int64_t{row} * product.columns + column;
  if (product.epilogue == Epilogue::kF32) {
    static_cast<float*>(product.out)[at] = sum;
  } else {
    static_cast<T*>(product.out)[at] = from_float<T>(sum);
  }
}

template <typename T, typename Shape, typename Sum>
__global__ void __launch_bounds__(kThreads) product_kernel(const Product product) {
  extern __shared__ __align__(128) unsigned char shared[];
  const int first_row = blockIdx.x * Shape::kRows, first_column = blockIdx.y * Shape::kColumns;
  const int depth = product.row_bytes() / 2, steps = ceil_div(depth, Shape::kDepth);
  const auto stage = [&](int step) { return shared_address(shared) + step % Shape::kStages * Shape::kStageBytes; };

  admit_next_kernel();
  await_earlier_kernels();
  Sum sum[Shape::kRowFragments][Shape::kColumnFragments][4] = {};
#pragma unroll 1
  for (int step = 1 - Shape::kStages; step < steps; ++step) {
    await_copies<Shape::kStages - 2>();
    __syncthreads();
    if (const int ahead = step + Shape::kStages - 1; ahead < steps) {
      fetch_rows<Shape, Shape::kRows>(stage(ahead), product.in_rows(), product.rows, depth, first_row,
                                      ahead * Shape::kDepth);
      fetch_rows<Shape, Shape::kColumns>(stage(ahead) + Shape::kRows * Shape::kRowBytes, product.weight_rows(),
                                         product.columns, depth, first_column, ahead * Shape::kDepth);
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
  with_element(product.dtype, [&]<typename T>(T) {
    launch(queue, product.rounded() ? product_kernel<T, Shape, int32_t> : product_kernel<T, Shape, float>, shape,
           product);
  });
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
