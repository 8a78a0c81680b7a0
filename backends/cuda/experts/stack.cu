#include "cuda/experts/formats.cuh"
#include "cuda/experts/stack.h"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 256;

// Four threads for each slice of each row.
template <typename Format>
__global__ void arrange_kernel(const Stack stack, uint8_t* target, const uint8_t* rows, int first_row, int row_count) {
  const int index = (blockIdx.x * kThreads + threadIdx.x) / 4;
  const int row = index % row_count, slice = index / row_count;
  if (slice >= stack.slices()) return;
  StripPlace at = stack.place_of((first_row + row) % stack.rows);
  target += stack.panel_offset((first_row + row) / stack.rows, at.strip / kPanelStrips) + slice * Format::kSliceBytes;
  at.strip %= kPanelStrips;
  Format::store(target, at, threadIdx.x % 4, rows + row * Format::row_bytes(stack.depth), slice * kSliceDepth,
                stack.depth);
}

}  // namespace

void arrange_rows(cudaStream_t stream, const Stack& stack, void* target, const void* rows, int first_row,
                  int row_count) {
  with_format(stack.packing, [&]<typename Format>(Format) {
    arrange_kernel<Format><<<ceil_div(4 * row_count * stack.slices(), kThreads), kThreads, 0, stream>>>(
        stack, static_cast<uint8_t*>(target), static_cast<const uint8_t*>(rows), first_row, row_count);
  });
  check(cudaGetLastError(), "arrange a weight");
}

}  // namespace octavo::cuda
