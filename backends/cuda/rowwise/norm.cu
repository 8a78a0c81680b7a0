// The kernels in which a block holds a row in its registers: norms, and rounding.

#include <algorithm>

#include "cuda/rowwise/rounding.cuh"
#include "cuda/rowwise/rowwise.h"
#include "cuda/support/launch.cuh"
#include "cuda/support/reduce.cuh"

namespace octavo::cuda {
namespace {

constexpr int kNormOctets = 2;  // For each thread.
constexpr int kRoundingOctets = 4;
constexpr int kMostRoundingThreads = 512;
constexpr int kGroupLanes = kRoundedGroup / 8;

// A thread's share of a row's columns from `first` on, packed. It is zero past the row's end.
template <int Octets>
struct Share {
  int first = 0;
  uint4 octets[Octets] = {};

  __device__ int column(int i) const { return first + 8 * (i * blockDim.x + threadIdx.x); }

  template <typename Visit>
  __device__ void for_each(int width, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < Octets; ++i) {
      if (column(i) < width) visit(i, column(i));
    }
  }
};

// A matrix that is absent gives zeros.
template <int Octets>
__device__ Share<Octets> load_share(const void* matrix, int64_t row, int width, int first = 0) {
  Share<Octets> share = {first};
  if (matrix == nullptr) return share;
  share.for_each(width, [&](int i, int column) {
    share.octets[i] = *reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(matrix) + row * width + column);
  });
  return share;
}

template <int Octets>
__device__ void store_share(void* matrix, int64_t row, int width, const Share<Octets>& share) {
  share.for_each(width, [&](int i, int column) {
    *reinterpret_cast<uint4*>(static_cast<uint16_t*>(matrix) + row * width + column) = share.octets[i];
  });
}

// The last rows that the kernel before wrote are still in the L2 cache, and the next starts with the first.
__device__ int block_row() { return gridDim.x - 1 - blockIdx.x; }

// Magnitudes are kept as the bits of an element, which order as integers. A NaN is the largest, and spoils its group.
struct Magnitude {
  __device__ static uint32_t of(uint4 octet) {
    constexpr uint32_t kNoSigns = 0x7FFF7FFF;
    const uint32_t pair =
        __vmaxu2(__vmaxu2(octet.x & kNoSigns, octet.y & kNoSigns), __vmaxu2(octet.z & kNoSigns, octet.w & kNoSigns));
    return max(pair & 0xFFFF, pair >> 16);
  }

  template <int Octets>
  __device__ static uint32_t of(const Share<Octets>& share) {
    uint32_t largest = 0;
#pragma unroll
    for (const uint4& octet : share.octets) largest = max(largest, of(octet));
    return largest;
  }

  __device__ static uint32_t over_group(uint32_t value) {
#pragma unroll
    for (int bit = kGroupLanes / 2; bit > 0; bit /= 2) value = max(value, __shfl_xor_sync(kAllLanes, value, bit));
    return value;
  }

  __device__ static uint32_t over_warp(uint32_t value) { return __reduce_max_sync(kAllLanes, value); }
};

// Takes each thread's largest magnitude, and records the scale.
template <typename T>
__device__ float find_row_scale(const RoundedRows& out, int row, uint32_t largest) {
  const float scale = scale_for(out.packing, unpack<T>(reduce_block<Magnitude>(largest)).x);
  if (threadIdx.x == 0) out.scales[row] = scale;
  return scale;
}

// Groups find their own scales, and ignore `row_scale`.
template <typename T, int Octets>
__device__ void round_share(const RoundedRows& out, int row, int width, const Share<Octets>& share, float row_scale) {
  const int padded = rounded_width(width);
  float inverse = out.grouped ? 0.0F : inverse_of(row_scale);
#pragma unroll
  for (int i = 0; i < Octets; ++i) {
    const int column = share.column(i);
    const uint4 octet = share.octets[i];
    if (out.grouped) {
      const float scale = scale_for(out.packing, unpack<T>(Magnitude::over_group(Magnitude::of(octet))).x);
      if (column < padded && column % kRoundedGroup == 0) {
        out.scales[column / kRoundedGroup * out.scale_stride + row] = scale;
      }
      inverse = inverse_of(scale);
    }
    if (column >= padded) continue;
    const auto round = [&](uint32_t low, uint32_t high) {
      return out.packing == OCTAVO_FP8 ? round_quartet<OCTAVO_FP8>(unpack<T>(low), unpack<T>(high), inverse)
                                       : round_quartet<OCTAVO_INT8>(unpack<T>(low), unpack<T>(high), inverse);
    };
    *reinterpret_cast<uint2*>(out.numbers + int64_t{row} * padded + column) = {round(octet.x, octet.y),
                                                                               round(octet.z, octet.w)};
  }
}

// A block for each share of a row; or, if the row has one scale to find, for all of them.
template <typename T>
__global__ void __launch_bounds__(kMostRoundingThreads)
    rounding_kernel(const RoundedRows out, const void* in, int width) {
  admit_next_kernel();
  await_earlier_kernels();
  const int row = block_row(), span = 8 * kRoundingOctets * blockDim.x;
  const auto load = [&](int first) { return load_share<kRoundingOctets>(in, row, width, first); };
  Share share = load(blockIdx.y * span);
  float scale = out.fixed_scale;
  if (out.scaled_by_row()) {
    uint32_t largest = Magnitude::of(share);
#pragma unroll 1
    for (int first = span; first < width; first += span) largest = max(largest, Magnitude::of(load(first)));
    scale = find_row_scale<T>(out, row, largest);
  }
#pragma unroll 1
  for (;;) {
    round_share<T>(out, row, width, share, scale);
    const int next = share.first + gridDim.y * span;
    if (next >= width) break;
    share = load(next);
  }
}

// The mean over the row of `term(element)`.
template <typename T, typename Term>
__device__ float row_mean(const Share<kNormOctets>& share, int width, const Term& term) {
  float total = 0.0F;
  share.for_each(width, [&](int i, int) {
    const Octet x = unpack<T>(share.octets[i]);
#pragma unroll
    for (const float element : x.at) total += term(element);
  });
  return reduce_block<Sum>(total) / static_cast<float>(width);
}

// A block for each row. Its size, and so the order of the sums, follows from the width alone.
template <typename T, OctavoNormKind Kind, bool Rounds>
__global__ void __launch_bounds__(kMaxNormWidth / 8 / kNormOctets)
    norm_kernel(void* out, const NormOperands op, int width) {
  admit_next_kernel();
  const Share weights = load_share<kNormOctets>(op.weight, 0, width);
  await_earlier_kernels();

  const int row = block_row();
  Share share = load_share<kNormOctets>(op.in, row, width);
  if (op.residual != nullptr) {
    const Share residuals = load_share<kNormOctets>(op.residual, row, width);
    share.for_each(width, [&](int i, int) {
      Octet x = unpack<T>(share.octets[i]);
      const Octet residual = unpack<T>(residuals.octets[i]);
#pragma unroll
      for (int e = 0; e < 8; ++e) x.at[e] += residual.at[e];
      share.octets[i] = pack<T>(x);
    });
    store_share(op.sum, row, width, share);
  }

  const float mean = Kind == OCTAVO_NORM_LAYER ? row_mean<T>(share, width, [](float x) { return x; }) : 0.0F;
  const float variance = row_mean<T>(share, width, [&](float x) { return (x - mean) * (x - mean); });
  const float scale = rsqrtf(variance + op.epsilon);
  share.for_each(width, [&](int i, int column) {
    Octet x = unpack<T>(share.octets[i]);
    const Octet weight = unpack<T>(weights.octets[i]);
    const Octet bias = op.bias != nullptr ? load_octet(static_cast<const T*>(op.bias) + column) : Octet{};
#pragma unroll
    for (int e = 0; e < 8; ++e) x.at[e] = fmaf((x.at[e] - mean) * scale, weight.at[e] + op.weight_offset, bias.at[e]);
    share.octets[i] = pack<T>(x);
  });
  if (!Rounds || !op.rounded_only) store_share(out, row, width, share);
  if constexpr (Rounds) {
    const RoundedRows& rounded = op.rounded;
    round_share<T>(
        rounded, row, width, share,
        rounded.scaled_by_row() ? find_row_scale<T>(rounded, row, Magnitude::of(share)) : rounded.fixed_scale);
  }
}

int threads_for(int width, int octets) { return round_up(ceil_div(width, 8 * octets), kWarpSize); }

}  // namespace

void normalise(const Queue& queue, const Rows& out, const NormOperands& operands) {
  with_element(out.dtype, [&]<typename T>(T) {
    constexpr void (*kKernels[2][2])(void*, NormOperands, int) = {
        {norm_kernel<T, OCTAVO_NORM_RMS, false>, norm_kernel<T, OCTAVO_NORM_RMS, true>},
        {norm_kernel<T, OCTAVO_NORM_LAYER, false>, norm_kernel<T, OCTAVO_NORM_LAYER, true>}};
    launch(queue, kKernels[operands.kind][operands.rounded.exist()],
           {.grid = out.count, .block = threads_for(out.width, kNormOctets)}, out.data, operands, out.width);
  });
}

void round_rows(const Queue& queue, const RoundedRows& out, const Rows& in) {
  const bool by_row = out.scaled_by_row();
  const int threads = std::min(threads_for(in.width, kRoundingOctets), by_row ? kMostRoundingThreads : 4 * kWarpSize);
  const int shares = by_row ? 1 : ceil_div(in.width, 8 * kRoundingOctets * threads);
  with_element(in.dtype, [&]<typename T>(T) {
    launch(queue, rounding_kernel<T>, {.grid = dim3(in.count, shares), .block = threads}, out, in.data, in.width);
  });
}

}  // namespace octavo::cuda
