// Normalising and rotating the heads of one token, shared by the kernel that does only that and the decode kernel.

#pragma once

#include "cuda/attention/kernels.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::attention {

enum class HeadKind { kQuery, kKey, kValue };

// One thread's share of any head of a token. Width / 8 neighbouring threads share a head, and each has two runs of four
// elements that turn together. Where nothing turns, its runs are adjacent.
template <typename T, int Width>
class HeadShare {
 public:
  static constexpr int kThreads = Width / 8;

  // Reads only weights.
  __device__ HeadShare(const Rope& rope, int head_dim, int position) : rope_(rope), head_dim_(head_dim) {
    const int index = threadIdx.x % kThreads;
    turns_ = 4 * index < rope.frequency_count;
    first_ = turns_ ? 4 * index : 8 * index;
    second_ = first_ + (turns_ ? rope.frequency_count : 4);
    if (rope.query_norm != nullptr) query_norm_ = load(static_cast<const T*>(rope.query_norm));
    if (rope.key_norm != nullptr) key_norm_ = load(static_cast<const T*>(rope.key_norm));
    if (!turns_) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float angle = within_half_turn(static_cast<float>(position) * rope.frequencies[first_ + i]);
      cosines_[i] = __cosf(angle) * rope.scale;
      sines_[i] = __sinf(angle) * rope.scale;
    }
  }

  // Padding reads as zeros.
  __device__ uint4 load(const T* head) const {
    if (first_ >= head_dim_) return {};
    const uint2 a = *reinterpret_cast<const uint2*>(head + first_), b = *reinterpret_cast<const uint2*>(head + second_);
    return {a.x, a.y, b.x, b.y};
  }

  __device__ uint4 transform(uint4 share, HeadKind kind) const {
    Octet x = unpack<T>(share);
    if (kind == HeadKind::kValue) return pack<T>(finite(x));
    const bool is_query = kind == HeadKind::kQuery;
    if ((is_query ? rope_.query_norm : rope_.key_norm) != nullptr) normalize(x, is_query ? query_norm_ : key_norm_);
    if (turns_) rotate(x);
    return pack<T>(x);
  }

  __device__ void store(T* head, uint4 share) const {
    if (first_ >= head_dim_) return;
    *reinterpret_cast<uint2*>(head + first_) = {share.x, share.y};
    *reinterpret_cast<uint2*>(head + second_) = {share.z, share.w};
  }

  // Writes a head with its padding into a block of the cache.
  __device__ void store_in_block(std::byte* block, int key, uint4 share) const {
    const auto pair = [&](int element) { return reinterpret_cast<uint32_t*>(block + pair_offset(Width, key, element / 2)); };
    *pair(first_) = share.x;
    *pair(first_ + 2) = share.y;
    *pair(second_) = share.z;
    *pair(second_ + 2) = share.w;
  }

  // Zeroes this thread's part of a key's place in a block.
  __device__ static void clear_in_block(std::byte* block, int key) {
    *reinterpret_cast<uint4*>(block + chunk_offset(Width, key, threadIdx.x % kThreads)) = {};
  }

 private:
  // The fast sine and cosine are good to 2^-21 within half a turn of zero. The first product here is exact.
  __device__ static float within_half_turn(float angle) {
    constexpr float kTurn = 6.28318548f, kTurnError = -1.74845553e-7f;
    const float turns = rintf(angle * (1 / kTurn));
    return fmaf(-turns, kTurnError, fmaf(-turns, kTurn, angle));
  }

  // An overflow in one token's value must not reach the earlier tokens of its tile: see layout.h.
  __device__ static Octet finite(Octet x) {
    constexpr float kLargest = kIsBf16<T> ? 0x1.FEp127f : 0x1.FFCp15f;
#pragma unroll
    for (float& element : x.at) element = fminf(fmaxf(element, -kLargest), kLargest);
    return x;
  }

  __device__ void normalize(Octet& x, uint4 packed_weights) const {
    const unsigned sharers = ((1U << kThreads) - 1) << (threadIdx.x % kWarpSize / kThreads * kThreads);
    float squares = 0;
#pragma unroll
    for (const float element : x.at) squares = fmaf(element, element, squares);
#pragma unroll
    for (int distance = 1; distance < kThreads; distance *= 2) squares += __shfl_xor_sync(sharers, squares, distance);
    const float factor = rsqrtf(__fdividef(squares, static_cast<float>(head_dim_)) + rope_.norm_epsilon);
    const Octet weights = unpack<T>(packed_weights);
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at[i] = first_ < head_dim_ ? x.at[i] * factor * weights.at[i] : 0;
  }

  __device__ void rotate(Octet& x) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float a = x.at[i], b = x.at[i + 4];
      x.at[i] = fmaf(a, cosines_[i], -(b * sines_[i]));
      x.at[i + 4] = fmaf(b, cosines_[i], a * sines_[i]);
    }
  }

  const Rope& rope_;
  int head_dim_;
  bool turns_;
  int first_, second_;
  uint4 query_norm_ = {}, key_norm_ = {};
  float cosines_[4] = {}, sines_[4] = {};
};

}  // namespace octavo::cuda::attention
