// A row of logits as the sampler ranks it, and the questions that a block can ask of it without sorting.

#pragma once

#include <cfloat>
#include <cmath>

#include "cuda/sampler/kernels.h"
#include "cuda/support/order.cuh"
#include "cuda/support/reduce.cuh"

namespace octavo::cuda {

inline constexpr int kRowThreads = 1024;
inline constexpr uint32_t kInPrompt = 1U << 31;

// Keys order tokens by logit and then by lower id, so no two are equal, and every set that a filter keeps is "all keys
// from a floor up". No token has the key 0.
using Key = uint64_t;

__device__ inline Key make_key(float x, int token) { return Key{to_ordered(x)} << 32 | ~static_cast<uint32_t>(token); }

__device__ inline int token_of(Key key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

__device__ inline float logit_of(Key key) { return from_ordered(key >> 32); }

// Logits are measured from a top one before the temperature divides them, so that no temperature can overflow those
// that matter.
struct Scale {
  float top;
  float coldness;  // 1 / temperature, but positive and finite.

  __device__ float operator()(float x) const { return x == top ? 0.0F : (x - top) * coldness; }
  __device__ float mass(float x) const { return __expf((*this)(x)); }
};

// One lane's share of a chunk.
struct ChunkShare {
  static constexpr int kTokens = kChunkTokens / kWarpSize;

  float x[kTokens];
  int first;
  int vocabulary;

  // Calls `visit(i, token)` for each x[i] that exists.
  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      if (first + i * kWarpSize < vocabulary) visit(i, first + i * kWarpSize);
    }
  }
};

// Applies penalties and the mask as it reads.
struct Logits {
  const float* values;
  int vocabulary;
  const uint32_t* counts = nullptr;  // Null without penalties.
  const uint32_t* mask = nullptr;
  OctavoSampling sampling = {.temperature = 1};
  // The rows whose guesses this one supposes to have been drawn, besides `counts`.
  const SampleRow* supposed = nullptr;
  int supposed_count = 0;
  float coldness = fminf(fmaxf(1 / sampling.temperature, FLT_MIN), FLT_MAX);

  __device__ Scale scale_from(Key top) const { return {logit_of(top), coldness}; }

  __device__ float penalised(float x, uint32_t count) const {
    if (count == 0) return x;
    x = x > 0 ? x / sampling.repetition_penalty : x * sampling.repetition_penalty;
    const uint32_t drawn = count & ~kInPrompt;
    return drawn == 0 ? x : x - (sampling.frequency_penalty * static_cast<float>(drawn) + sampling.presence_penalty);
  }

  __device__ void penalise(ChunkShare& share) const {
    uint32_t found[ChunkShare::kTokens];
    share.for_each([&](int i, int token) { found[i] = counts[token]; });
#pragma unroll 1
    for (int row = 0; row < supposed_count; ++row) {
      const int guess = supposed[row].guess;
      share.for_each([&](int i, int token) { found[i] += token == guess; });
    }
    share.for_each([&](int i, int) { share.x[i] = penalised(share.x[i], found[i]); });
  }

  __device__ ChunkShare load(int chunk) const {
    ChunkShare share = {.first = chunk * kChunkTokens + static_cast<int>(threadIdx.x) % kWarpSize,
                        .vocabulary = vocabulary};
    share.for_each([&](int i, int token) { share.x[i] = values[token]; });
    if (counts != nullptr) penalise(share);
    if (mask != nullptr) {
      share.for_each([&](int i, int token) {
        if ((mask[token / 32] >> token % 32 & 1) == 0) share.x[i] = -INFINITY;
      });
    }
#pragma unroll
    for (float& x : share.x) x = fmaxf(x, -INFINITY);  // A NaN gives way.
    return share;
  }
};

// A row in the hands of a block of kRowThreads, all of which call each method. The summaries let it pass over chunks
// that hold nothing above a floor, which is nearly all of them when a model is sure of itself.
class RankedRow {
 public:
  __device__ RankedRow(const Logits& row, const ChunkSummary* source, ChunkSummary* shared)
      : logits(row), summaries(shared), chunks(ceil_div(row.vocabulary, kChunkTokens)) {
    Key best = 0;
    for (int chunk = threadIdx.x; chunk < chunks; chunk += kRowThreads) {
      summaries[chunk] = source[chunk];
      best = max(best, summaries[chunk].top);
    }
    top = reduce_block<Max>(best);
  }

  __device__ Scale scale() const { return logits.scale_from(top); }

  // Calls `visit(key)` in some thread for each key from `floor` up. A token's thread and turn never change.
  template <typename Visit>
  __device__ void for_each_from(Key floor, const Visit& visit) const {
    for (int chunk = threadIdx.x / kWarpSize; chunk < chunks; chunk += kRowThreads / kWarpSize) {
      if (summaries[chunk].top < floor) continue;
      const ChunkShare share = logits.load(chunk);
      share.for_each([&](int i, int token) {
        if (const Key key = make_key(share.x[i], token); key >= floor) visit(key);
      });
    }
  }

  // Relative to the top token. As the order of the sum is fixed, a higher floor above 0 never gives more.
  __device__ float mass_from(Key floor) const {
    float mass = 0.0F;
    if (floor == 0) {
      for (int chunk = threadIdx.x; chunk < chunks; chunk += kRowThreads) {
        mass += summaries[chunk].mass * scale().mass(logit_of(summaries[chunk].top));
      }
    } else {
      for_each_from(floor, [&](Key key) { mass += scale().mass(logit_of(key)); });
    }
    return reduce_block<Sum>(mass);
  }

  __device__ int count_from(Key floor) const {
    int count = 0;
    for_each_from(floor, [&](Key) { ++count; });
    return reduce_block<Sum>(count);
  }

  // Raises `floor` until at most `count` tokens are left. Each round narrows the range by a histogram of its keys.
  __device__ Key floor_for_count(int count, Key floor) const {
    __shared__ int bins[kRowThreads];
    Key low = max(floor, bound_for_count(count)), high = top;
    for (;;) {
      const int shift = max(0, 64 - kBinBits - __clzll(high - low));
      bins[threadIdx.x] = 0;
      __syncthreads();
      for_each_from(low, [&](Key key) {
        if (key <= high) atomicAdd(&bins[(key - low) >> shift], 1);
      });
      __syncthreads();

      // The bin in which the count is reached speaks for the block.
      const int bin = kRowThreads - 1 - threadIdx.x, held = bins[bin];
      const int wanted = count - sum_of_earlier_threads(held);
      const bool reached = wanted > 0 && wanted <= held;
      const uint64_t word = reduce_block<Max>(reached ? uint64_t(wanted) << 32 | bin << 1 | (wanted == held) : 0);
      if (word == 0) return low;
      low += Key{static_cast<uint32_t>(word) >> 1} << shift;
      if (word & 1) return low;
      high = low + min(high - low, (Key{1} << shift) - 1);
      count = word >> 32;
    }
  }

  const Logits logits;
  ChunkSummary* const summaries;
  const int chunks;
  Key top;

 private:
  static constexpr int kBinBits = 10;
  static_assert(1 << kBinBits == kRowThreads);

  // The first `count` tokens lie no lower than the top of the chunk that comes at that place among the chunks.
  __device__ Key bound_for_count(int count) const {
    Key bound = 0;
    for (int chunk = threadIdx.x; chunk < chunks && count <= chunks; chunk += kRowThreads) {
      const Key mine = summaries[chunk].top;
      int place = 0;
      for (int other = 0; other < chunks; ++other) place += summaries[other].top >= mine;
      if (place == count) bound = mine;
    }
    return reduce_block<Max>(bound);
  }

  // A barrier must come between two calls.
  __device__ static int sum_of_earlier_threads(int value) {
    __shared__ int warp_totals[kWarpSize];
    const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    int running = value;
#pragma unroll
    for (int gap = 1; gap < kWarpSize; gap *= 2) {
      const int earlier = __shfl_up_sync(kAllLanes, running, gap);
      if (lane >= gap) running += earlier;
    }
    if (lane == kWarpSize - 1) warp_totals[warp] = running;
    __syncthreads();
    return running - value + __reduce_add_sync(kAllLanes, lane < warp ? warp_totals[lane] : 0);
  }
};

}  // namespace octavo::cuda
