#include <algorithm>

#include "common/noise.h"
#include "cuda/linear/probe.h"
#include "cuda/support/element.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kDistinctRows = 64;
constexpr int kThreads = 256;

template <typename T>
__global__ void fill_kernel(T* in, int depth) {
  await_earlier_kernels();
  const uint64_t noise = backend::position_noise(0, blockIdx.x % kDistinctRows);
  for (int k = threadIdx.x; k < depth; k += kThreads) {
    in[int64_t{blockIdx.x} * depth + k] =
        from_float<T>(static_cast<int32_t>(backend::token_noise(noise, k)) * 0x1p-31F);
  }
}

// Also spoils the output, so that the next kernel on trial cannot pass by leaving it alone.
__global__ void compare_kernel(uint16_t* out, const uint16_t* expected, int width, bool* exact) {
  await_earlier_kernels();
  out += int64_t{blockIdx.x} * width;
  expected += int64_t{blockIdx.x % kDistinctRows} * width;
  bool equal = true;
  for (int i = threadIdx.x; i < width; i += kThreads) {
    equal &= out[i] == expected[i];
    out[i] = ~expected[i];
  }
  if (!__syncthreads_and(equal) && threadIdx.x == 0) *exact = false;
}

}  // namespace

Probe::Probe(const Queue& queue, const Product& product)
    : product_(product),
      row_halves_(product.epilogue == Epilogue::kF32 ? 2 * product.columns : product.columns),
      expected_(allocate<uint16_t>(size_t{kDistinctRows} * row_halves_)),
      exact_(allocate_pinned<bool>(1)) {
  with_element(product.dtype, [&]<typename T>(T) {
    launch(queue, fill_kernel<T>, {.grid = product.rows, .block = kThreads},
           static_cast<T*>(const_cast<void*>(product.in)), product.depth);
  });
  Product ours = product;
  ours.rows = std::min(product.rows, kDistinctRows);
  ours.out = expected_.get();
  multiply_portably(queue, ours);
}

bool Probe::output_is_exact(const Queue& queue, int rows) const {
  *exact_ = true;
  launch(queue, compare_kernel, {.grid = rows, .block = kThreads}, static_cast<uint16_t*>(product_.out),
         expected_.get(), row_halves_, exact_.get());
  check(cudaStreamSynchronize(queue.stream), "check cuBLASLt's sums");
  return *exact_;
}

}  // namespace octavo::cuda
