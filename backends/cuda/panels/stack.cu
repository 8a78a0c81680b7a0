#include "cuda/panels/formats.cuh"
#include "cuda/panels/stack.h"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 256;

// Four threads for each chunk of each row.
template <typename T, typename Format>
__global__ void arrange_kernel(const Stack stack, uint8_t* target, const SourceRows rows) {
  const int index = (blockIdx.x * kThreads + threadIdx.x) / 4;
  const int row = index % rows.count, chunk = index / rows.count;
  if (chunk >= stack.chunks) return;
  const StripPlace at = stack.place_of((rows.first + row) % stack.rows);
  target += stack.strip_offset((rows.first + row) / stack.rows, at.strip) + chunk * stack.chunk.bytes();
  const RowPart part = {.row = rows.bytes + row * rows.layout.bytes,
                        .format = rows.format,
                        .layout = rows.layout,
                        .depth = stack.depth,
                        .first_k = chunk * stack.chunk.depth(),
                        .half = at.half,
                        .line = at.line,
                        .quarter = static_cast<int>(threadIdx.x % 4)};
  Format::template store<T>(stack.chunk, target, part);
}

}  // namespace

void arrange_rows(cudaStream_t stream, OctavoDType dtype, const Stack& stack, void* target, const SourceRows& rows) {
  with_types(dtype, stack.packing, [&]<typename T, typename Format>(T, Format) {
    arrange_kernel<T, Format><<<ceil_div(4 * rows.count * stack.chunks, kThreads), kThreads, 0, stream>>>(
        stack, static_cast<uint8_t*>(target), rows);
  });
  check(cudaGetLastError(), "arrange a weight");
}

}  // namespace octavo::cuda
