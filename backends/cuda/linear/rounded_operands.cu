#include <algorithm>
#include <span>

#include "common/weight_bytes.h"
#include "cuda/linear/product.h"
#include "cuda/linear/rounded_operands.h"
#include "cuda/support/element.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 256;

size_t number_bytes(int rows, int width) { return static_cast<size_t>(rows) * rounded_width(width); }

int scale_stride(const OctavoWeight& weight) { return round_up(weight.rows, 4); }

// A block for each row.
__global__ void arrange_kernel(const RoundedRows out, const std::byte* rows, int first_row, int width,
                               const OctavoRowLayout layout, OctavoDType scale_dtype) {
  const std::byte* in = rows + blockIdx.x * layout.bytes;
  const int64_t row = first_row + blockIdx.x;
  const uint32_t less_128 = out.packing == OCTAVO_INT8 ? 0x80808080 : 0;
  auto* words = reinterpret_cast<uint32_t*>(out.numbers + row * rounded_width(width));
  for (int i = threadIdx.x; i < rounded_width(width) / 4; i += kThreads) {
    words[i] = i < width / 4 ? reinterpret_cast<const uint32_t*>(in)[i] ^ less_128 : 0;
  }
  const void* scales = in + layout.scales_at;
  for (int group = threadIdx.x; group < layout.groups; group += kThreads) {
    out.scales[int64_t{group} * out.scale_stride + row] =
        scale_dtype == OCTAVO_F32    ? static_cast<const float*>(scales)[group]
        : scale_dtype == OCTAVO_BF16 ? to_float(static_cast<const Bf16*>(scales)[group])
                                     : to_float(static_cast<const F16*>(scales)[group]);
  }
}

}  // namespace

size_t rounded_weight_bytes(const OctavoWeight& weight) {
  return number_bytes(weight.rows, weight.columns) +
         sizeof(float) * scale_stride(weight) * backend::row_layout(weight).groups;
}

RoundedRows rounded_weight(const OctavoWeight& weight, const void* memory) {
  auto* numbers = static_cast<uint8_t*>(const_cast<void*>(memory));
  return {.packing = weight.format.packing,
          .grouped = weight.format.group != 0,
          .numbers = numbers,
          .scales = reinterpret_cast<float*>(numbers + number_bytes(weight.rows, weight.columns)),
          .scale_stride = scale_stride(weight)};
}

void arrange_rounded_rows(cudaStream_t stream, const OctavoWeight& weight, void* memory, const std::byte* rows,
                          int first_row, int row_count) {
  arrange_kernel<<<row_count, kThreads, 0, stream>>>(rounded_weight(weight, memory), rows, first_row, weight.columns,
                                                     backend::row_layout(weight), weight.dtype);
  check(cudaGetLastError(), "arrange a weight");
}

RoundedInputs::Layout RoundedInputs::lay_out(const OctavoProgram& program) {
  // A product may start at any tile of rows, and read past the last.
  const int rows = std::max(program.limits.tokens, program.limits.outputs);
  Layout layout = {.rows = round_up(rows, kReadableRows) + kReadableRows};
  for (const OctavoWeight& weight : std::span(program.weights, program.weight_count)) {
    if (!rounds_input(weight)) continue;
    layout.number_bytes = std::max(layout.number_bytes, number_bytes(layout.rows, weight.columns));
    layout.places = std::max(layout.places, weight.format.input_scale > 0 ? 2 : 1);
    layout.scale_bytes = std::max(layout.scale_bytes, sizeof(float) * layout.rows * backend::row_layout(weight).groups);
  }
  return layout;
}

size_t RoundedInputs::workspace_bytes(const OctavoProgram& program) { return lay_out(program).bytes(); }

RoundedInputs::RoundedInputs(const OctavoProgram& program) : layout_(lay_out(program)) {
  if (layout_.bytes() > 0) memory_ = allocate_zeros<uint8_t>(layout_.bytes());
}

RoundedRows RoundedInputs::place(const OctavoWeight& weight, const RoundedRows& in_use) const {
  return {.packing = weight.format.input,
          .grouped = weight.format.input_group != 0,
          .fixed_scale = std::max(weight.format.input_scale, 0.0F),
          .numbers = memory_.get() + (in_use.numbers == memory_.get() ? layout_.number_bytes : 0),
          .scales = reinterpret_cast<float*>(memory_.get() + layout_.places * layout_.number_bytes),
          .scale_stride = layout_.rows};
}

}  // namespace octavo::cuda
