// Normalising and rotating the heads of one token, shared by the kernel that does only that and the decode kernel.

#pragma once

#include "cuda/attention/fp8.cuh"
#include "cuda/attention/kernels.h"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::attention {

enum class HeadKind { kQuery, kKey, kValue };

// Whole heads are moved and cleared by Width / 8 neighbouring threads. This is one's chunk of a key's place in a block;
// with FP8, two threads have the same.
template <int Width>
__device__ inline uint4& own_chunk_of(std::byte* block, int key, bool fp8) {
  const unsigned chunk = threadIdx.x % (Width / 8);
  const unsigned offset = fp8 ? narrow_chunk_offset(Width, key, chunk / 2) : chunk_offset(Width, key, chunk);
  return *reinterpret_cast<uint4*>(block + offset);
}

// Where one thread's share of any head lies, which Width / 8 neighbouring threads share. It is four words of two
// elements. Words 0 and 2 turn together, and so do 1 and 3; where nothing turns, they are neighbours.
template <int Width>
class HeadWords {
 public:
  static constexpr int kThreads = Width / 8;

  __device__ HeadWords(const Rope& rope, int head_dim) : head_dim_(head_dim) {
#pragma unroll
    for (int word = 0; word < 2; ++word) {
      const int pair = 2 * (word * kThreads + threadIdx.x % kThreads);
      turns_[word] = pair < rope.frequency_count;
      elements_[word] = turns_[word] ? pair : 2 * pair;
      elements_[word + 2] = elements_[word] + (turns_[word] ? rope.frequency_count : 2);
    }
  }

  // Padding reads as zeros.
  template <typename T>
  __device__ uint4 load(const T* head) const {
    const auto word = [&](int i) { return exists(i) ? *reinterpret_cast<const uint32_t*>(head + elements_[i]) : 0; };
    return {word(0), word(1), word(2), word(3)};
  }

 protected:
  __device__ bool exists(int word) const { return elements_[word % 2] < head_dim_; }

  int head_dim_;
  bool turns_[2];
  int elements_[4];  // Where each word starts.
};

// What a thread does with that share of each head of one token.
template <typename T, int Width>
class HeadShare : public HeadWords<Width> {
  using Words = HeadWords<Width>;
  using Words::elements_, Words::exists, Words::head_dim_, Words::turns_;

 public:
  using Words::kThreads, Words::load;

  // Reads only weights.
  __device__ HeadShare(const Rope& rope, int head_dim, int position) : Words(rope, head_dim), rope_(rope) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float frequency = turns_[i / 2] ? rope.frequencies[elements_[i / 2] + i % 2] : 0;
      const float angle = within_half_turn(static_cast<float>(position) * frequency);
      cosines_[i] = __cosf(angle) * rope.scale;
      sines_[i] = __sinf(angle) * rope.scale;
    }
    if (rope.query_norm != nullptr) query_norm_ = load(static_cast<const T*>(rope.query_norm));
    if (rope.key_norm != nullptr) key_norm_ = load(static_cast<const T*>(rope.key_norm));
  }

  __device__ Octet transform(uint4 share, HeadKind kind) const {
    Octet x = unpack<T>(share);
    if (kind == HeadKind::kValue) return finite(x);
    const bool is_query = kind == HeadKind::kQuery;
    if ((is_query ? rope_.query_norm : rope_.key_norm) != nullptr) normalize(x, is_query ? query_norm_ : key_norm_);
    rotate(x);
    return x;
  }

  __device__ void store(T* head, uint4 share) const {
    const uint32_t words[] = {share.x, share.y, share.z, share.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (exists(i)) *reinterpret_cast<uint32_t*>(head + elements_[i]) = words[i];
    }
  }

  // Writes a head with its padding into a block of the cache.
  __device__ void store_in_block(std::byte* block, int key, uint4 share) const {
    const uint32_t words[] = {share.x, share.y, share.z, share.w};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      *reinterpret_cast<uint32_t*>(block + pair_offset(Width, key, elements_[i] / 2)) = words[i];
  }

  // The same for a key or a value in an FP8 cache.
  __device__ void narrow_into_block(std::byte* block, int key, const Octet& x, HeadKind kind) const {
    const CacheScale scale = kind == HeadKind::kKey ? rope_.key_scale : rope_.value_scale;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      *reinterpret_cast<uint16_t*>(block + narrow_pair_offset(Width, key, elements_[i] / 2)) =
          narrow(x.at[2 * i], x.at[2 * i + 1], scale);
    }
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
    const unsigned sharers = kAllLanes >> (kWarpSize - kThreads) << (threadIdx.x % kWarpSize / kThreads * kThreads);
    float squares = 0;
#pragma unroll
    for (const float element : x.at) squares = fmaf(element, element, squares);
#pragma unroll
    for (int distance = 1; distance < kThreads; distance *= 2) squares += __shfl_xor_sync(sharers, squares, distance);
    const float factor = rsqrtf(__fdividef(squares, static_cast<float>(head_dim_)) + rope_.norm_epsilon);
    const Octet weights = unpack<T>(packed_weights);
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at[i] = exists(i / 2) ? x.at[i] * factor * (weights.at[i] + rope_.norm_offset) : 0;
  }

  __device__ void rotate(Octet& x) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!turns_[i / 2]) continue;
      const float a = x.at[i], b = x.at[i + 4];
      x.at[i] = fmaf(a, cosines_[i], -(b * sines_[i]));
      x.at[i + 4] = fmaf(b, cosines_[i], a * sines_[i]);
    }
  }

  const Rope& rope_;
  uint4 query_norm_ = {}, key_norm_ = {};
  float cosines_[4], sines_[4];
};

}  // namespace octavo::cuda::attention
