#include "cuda/rowwise/activation.cuh"
#include "cuda/rowwise/rowwise.h"
#include "cuda/support/element.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kGatherThreads = 512;
constexpr int kMostStagedBytes = 64 * 1024;

// A thread for each octet of each row.
LaunchShape octet_shape(const Rows& out) {
  return {.grid = dim3(out.count, ceil_div(out.width, 8 * kThreads)), .block = kThreads};
}

__device__ int octet_column() { return 8 * (blockIdx.y * kThreads + threadIdx.x); }

template <typename T>
__device__ T* element_at(T* matrix, int64_t row, int width, int column) {
  return matrix + row * width + column;
}

template <typename T>
__global__ void pick_rows_kernel(T* out, const Table in, const int32_t* indices, float scale, int width) {
  admit_next_kernel();
  const int row = indices[blockIdx.x] - in.first_token, column = octet_column();
  await_earlier_kernels();
  if (column >= width) return;
  const bool is_there = row >= 0 && row < in.rows;
  Octet x = is_there ? load_octet(element_at(static_cast<const T*>(in.data), row, width, column)) : Octet{};
#pragma unroll
  for (float& element : x.at) element *= scale;
  store_octet(element_at(out, blockIdx.x, width, column), x);
}

void pick_rows(const Queue& queue, const Rows& out, const Table& in, const int32_t* indices, float scale,
               bool overlaps) {
  LaunchShape shape = octet_shape(out);
  shape.overlaps = overlaps;
  with_element(out.dtype, [&]<typename T>(T) {
    launch(queue, pick_rows_kernel<T>, shape, static_cast<T*>(out.data), in, indices, scale, out.width);
  });
}

template <typename T>
__global__ void inset_kernel(T* out, const T* in, const float* const* insets, int width) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = octet_column();
  if (column >= width) return;
  uint4 octet = {};
  if (const float* values = insets[blockIdx.x]) {
    const auto* const quartets = reinterpret_cast<const float4*>(values + column);
    const float4 low = quartets[0], high = quartets[1];
    octet = pack<T>(Octet{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}});
  } else if (in != nullptr) {
    octet = *reinterpret_cast<const uint4*>(element_at(in, blockIdx.x, width, column));
  }
  *reinterpret_cast<uint4*>(element_at(out, blockIdx.x, width, column)) = octet;
}

__global__ void copy_kernel(uint4* out, const uint4* in, int64_t count) {
  admit_next_kernel();
  await_earlier_kernels();
  if (const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count) out[i] = in[i];
}

template <typename T>
__global__ void average_kernel(T* out, const T* in, int count, int width) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = octet_column();
  if (column >= width) return;
  Octet sum = {};
  for (int row = 0; row < count; ++row) {
    const Octet x = load_octet(element_at(in, blockIdx.x * count + row, width, column));
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.at[i] += x.at[i];
  }
#pragma unroll
  for (float& element : sum.at) element /= static_cast<float>(count);
  store_octet(element_at(out, blockIdx.x, width, column), sum);
}

template <typename T>
__global__ void add_positions_kernel(T* out, const T* in, const T* table, const BatchRow* rows, int offset, int width) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = octet_column();
  if (column >= width) return;
  Octet x = load_octet(element_at(in, blockIdx.x, width, column));
  const Octet position = load_octet(element_at(table, rows[blockIdx.x].position + offset, width, column));
#pragma unroll
  for (int i = 0; i < 8; ++i) x.at[i] += position.at[i];
  store_octet(element_at(out, blockIdx.x, width, column), x);
}

template <typename T, OctavoActivationKind Kind>
__global__ void activation_kernel(T* out, const T* in, int width, bool gated) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = octet_column();
  if (column >= width) return;
  in = element_at(in, blockIdx.x, gated ? 2 * width : width, column);
  Octet x = load_octet(in);
  const Octet factor = gated ? load_octet(in + width) : Octet{{1, 1, 1, 1, 1, 1, 1, 1}};
#pragma unroll
  for (int i = 0; i < 8; ++i) x.at[i] = activate<Kind>(x.at[i]) * factor.at[i];
  store_octet(element_at(out, blockIdx.x, width, column), x);
}

template <typename T>
__global__ void gate_kernel(T* out, const GateOperands op, int width) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = octet_column();
  if (column >= width) return;
  const auto load = [&](const void* matrix, int matrix_width) {
    return load_octet(element_at(static_cast<const T*>(matrix), blockIdx.x, matrix_width, column));
  };
  Octet x = load(op.in, width), gate;
  if (op.gate_width >= width) {
    gate = load(op.gate, op.gate_width);
  } else {
    const float first = to_float(*element_at(static_cast<const T*>(op.gate), blockIdx.x, op.gate_width, 0));
    for (float& element : gate.at) element = first;
  }
  const Octet addend = op.addend != nullptr ? load(op.addend, width) : Octet{};
#pragma unroll
  for (int i = 0; i < 8; ++i) x.at[i] = times_sigmoid(x.at[i], gate.at[i]) + addend.at[i];
  store_octet(element_at(out, blockIdx.x, width, column), x);
}

__device__ void stage_row(uint16_t* target, const uint16_t* row, int width, bool aligned) {
  if (aligned) {
    for (int at = 8 * threadIdx.x; at < width; at += 8 * blockDim.x) {
      *reinterpret_cast<uint4*>(target + at) = *reinterpret_cast<const uint4*>(row + at);
    }
  } else {
    for (int at = threadIdx.x; at < width; at += blockDim.x) target[at] = row[at];
  }
}

// A block for each row. Scattered reads are several times cheaper from shared memory, so a row that fits is staged.
__global__ void __launch_bounds__(kGatherThreads)
    gather_kernel(uint16_t* out, const GatherOperands op, int width, bool staged) {
  extern __shared__ __align__(16) uint16_t staging[];
  admit_next_kernel();
  await_earlier_kernels();
  const uint16_t* in = element_at(static_cast<const uint16_t*>(op.in), blockIdx.x, op.in_width, 0);
  const uint16_t* more = element_at(static_cast<const uint16_t*>(op.more), blockIdx.x, op.more_width, 0);
  if (staged) {
    const bool aligned = op.in_width % 8 == 0 && op.more_width % 8 == 0;
    stage_row(staging, in, op.in_width, aligned);
    stage_row(staging + op.in_width, more, op.more_width, aligned);
    __syncthreads();
    in = staging;
    more = staging + op.in_width;
  }
  const auto pick = [&](float order) -> uint32_t {
    const int source = static_cast<int>(order);
    return source < 0 ? 0 : source < op.in_width ? in[source] : more[source - op.in_width];
  };
  out = element_at(out, blockIdx.x, width, 0);
  if (width % 4 == 0) {
#pragma unroll 4
    for (int column = 4 * threadIdx.x; column < width; column += 4 * blockDim.x) {
      const float4 order = __ldg(reinterpret_cast<const float4*>(op.order + column));
      *reinterpret_cast<uint2*>(out + column) = {pick(order.x) | pick(order.y) << 16, pick(order.z) | pick(order.w)
                                                                                                          << 16};
    }
  } else {
    for (int column = threadIdx.x; column < width; column += blockDim.x) out[column] = pick(op.order[column]);
  }
}

// Rows need not be aligned, so a thread's eight elements lie a block apart.
__global__ void softcap_kernel(float* rows, float cap, int width) {
  admit_next_kernel();
  await_earlier_kernels();
  const int first = 8 * blockIdx.y * kThreads + threadIdx.x;
  float* const row = element_at(rows, blockIdx.x, width, 0);
  Octet x = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (first + i * kThreads < width) x.at[i] = row[first + i * kThreads];
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (first + i * kThreads < width) row[first + i * kThreads] = cap * tanhf(x.at[i] / cap);
  }
}

}  // namespace

void embed(const Queue& queue, const Rows& out, const Table& table, const int32_t* tokens, float scale) {
  pick_rows(queue, out, table, tokens, scale, false);
}

void take_insets(const Queue& queue, const Rows& out, const void* in, const float* const* insets) {
  LaunchShape shape = octet_shape(out);
  shape.overlaps = in != nullptr;
  with_element(out.dtype, [&]<typename T>(T) {
    launch(queue, inset_kernel<T>, shape, static_cast<T*>(out.data), static_cast<const T*>(in), insets, out.width);
  });
}

void copy_rows(const Queue& queue, const Rows& out, const void* in) {
  const int64_t octets = ceil_div<int64_t>(int64_t{out.count} * out.width, 8);
  launch(queue, copy_kernel, {.grid = ceil_div<int64_t>(octets, kThreads), .block = kThreads},
         static_cast<uint4*>(out.data), static_cast<const uint4*>(in), octets);
}

void average_rows(const Queue& queue, const Rows& out, const void* in, int count) {
  with_element(out.dtype, [&]<typename T>(T) {
    launch(queue, average_kernel<T>, octet_shape(out), static_cast<T*>(out.data), static_cast<const T*>(in), count,
           out.width);
  });
}

void select_rows(const Queue& queue, const Rows& out, const void* in, const int32_t* indices) {
  pick_rows(queue, out, {in, 0, INT32_MAX}, indices, 1.0F, true);
}

void add_positions(const Queue& queue, const Rows& out, const void* in, const void* table, int offset,
                   const BatchRow* rows) {
  with_element(out.dtype, [&]<typename T>(T) {
    launch(queue, add_positions_kernel<T>, octet_shape(out), static_cast<T*>(out.data), static_cast<const T*>(in),
           static_cast<const T*>(table), rows, offset, out.width);
  });
}

void apply_activation(const Queue& queue, const Rows& out, const void* in, OctavoActivationKind kind, bool gated) {
  with_element(out.dtype, [&]<typename T>(T) {
    constexpr void (*kKernels[])(T*, const T*, int, bool) = {
        activation_kernel<T, OCTAVO_SILU>, activation_kernel<T, OCTAVO_GELU>, activation_kernel<T, OCTAVO_GELU_TANH>,
        activation_kernel<T, OCTAVO_RELU>, activation_kernel<T, OCTAVO_GELU_QUICK>};
    launch(queue, kKernels[kind], octet_shape(out), static_cast<T*>(out.data), static_cast<const T*>(in), out.width,
           gated);
  });
}

void apply_gate(const Queue& queue, const Rows& out, const GateOperands& operands) {
  with_element(out.dtype, [&]<typename T>(T) {
    launch(queue, gate_kernel<T>, octet_shape(out), static_cast<T*>(out.data), operands, out.width);
  });
}

void gather_columns(const Queue& queue, const Rows& out, const GatherOperands& operands) {
  const int row_bytes = (operands.in_width + operands.more_width) * int{sizeof(uint16_t)};
  const bool staged = row_bytes <= kMostStagedBytes;
  launch(queue, gather_kernel, {.grid = out.count, .block = kGatherThreads, .shared_bytes = staged ? row_bytes : 0},
         static_cast<uint16_t*>(out.data), operands, out.width, staged);
}

void apply_softcap(const Queue& queue, const Rows& rows, float cap) {
  launch(queue, softcap_kernel, octet_shape(rows), static_cast<float*>(rows.data), cap, rows.width);
}

}  // namespace octavo::cuda
