#pragma once

#include "cuda/packed/packed.h"
#include "cuda/panels/multiply.cuh"
#include "cuda/rowwise/activation.cuh"

namespace octavo::cuda {

// Turns a warp's sums for one strip into outputs. It is made before the sums, so that its loads are done by then.
template <typename T>
class PackedOutlet {
 public:
  __device__ PackedOutlet(const Product& product, const Stack& stack, int strip) : strip_(strip) {
    if (product.bias == nullptr) return;
    const auto bias = [&](int half) {
      return to_float(static_cast<const T*>(product.bias)[min(stack.row_at({strip, half, line()}), stack.rows - 1)]);
    };
    biases_ = pack<T>(bias(0), bias(1));
  }

  // For the input's rows from `top` on, with sums as `multiply_chunk` leaves them.
  template <int Sums>
  __device__ void store(const Product& product, const Stack& stack, int top, const float (&sums)[Sums]) const {
    if (strip_ >= stack.strips()) return;
    const float2 biases = unpack<T>(biases_);
    const auto value = [&](int j, int half, int n) {
      return fmaf(sums[4 * j + 2 * half + n], kPackedUnit<T>, half == 0 ? biases.x : biases.y);
    };
    if (product.gated()) {
      store_gated<Sums / 4>(product, top, value);
    } else if (product.epilogue == Epilogue::kElement && product.columns % 2 == 0) {
      store_pairs<Sums / 4>(product, stack, top, value);
    } else {
      store_singly<Sums / 4>(product, stack, top, value);
    }
  }

 private:
  __device__ static int line() { return threadIdx.x % kWarpSize / 4; }
  __device__ static int pair() { return 2 * (threadIdx.x % 4); }

  template <int Octets, typename Value>
  __device__ void store_gated(const Product& product, int top, const Value& value) const {
    const auto gate = [&](int j, int n) {
      const float2 parts = unpack<T>(pack<T>(value(j, 0, n), value(j, 1, n)));
      return times_sigmoid(parts.x, product.epilogue == Epilogue::kSiluGate ? parts.x : gelu_argument(parts.x)) *
             parts.y;
    };
    const int64_t width = product.columns / 2;
    T* out = static_cast<T*>(product.out) + (top + line()) * width + 8 * strip_ + pair();
#pragma unroll
    for (int j = 0; j < Octets; ++j, out += 8 * width) {
      const uint32_t word = transpose_octet<T>(gate(j, 0), gate(j, 1));
      if (top + line() < product.rows - 8 * j) *reinterpret_cast<uint32_t*>(out) = word;
    }
  }

  template <int Octets, typename Value>
  __device__ void store_pairs(const Product& product, const Stack& stack, int top, const Value& value) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = stack.row_at({strip_, half, pair()});
      const int room = column < product.columns ? product.rows - top - line() : 0;
      T* out = static_cast<T*>(product.out) + int64_t{top + line()} * product.columns + column;
#pragma unroll
      for (int j = 0; j < Octets; ++j, out += 8 * product.columns) {
        const uint32_t word = transpose_octet<T>(value(j, half, 0), value(j, half, 1));
        if (8 * j < room) *reinterpret_cast<uint32_t*>(out) = word;
      }
    }
  }

  template <int Octets, typename Value>
  __device__ void store_singly(const Product& product, const Stack& stack, int top, const Value& value) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = stack.row_at({strip_, half, line()});
      const int room = column < product.columns ? product.rows - top - pair() : 0;
      const int64_t first = int64_t{top + pair()} * product.columns + column;
#pragma unroll
      for (int i = 0; i < 2 * Octets; ++i) {
        const int row = i / 2 * 8 + i % 2;
        if (row >= room) break;
        const int64_t at = first + row * product.columns;
        if (product.epilogue == Epilogue::kF32) {
          static_cast<float*>(product.out)[at] = value(i / 2, half, i % 2);
        } else {
          static_cast<T*>(product.out)[at] = from_float<T>(value(i / 2, half, i % 2));
        }
      }
    }
  }

  int strip_;
  uint32_t biases_ = 0;
};

}  // namespace octavo::cuda
