// All the arithmetic of a token. Decode and prefill differ only in how they move data between these functions, and so
// give the same bits.

#pragma once

#include "cuda/delta/kernels.h"
#include "cuda/rowwise/activation.cuh"
#include "cuda/support/ptx.cuh"

namespace octavo::cuda::delta {

// ---- Where a state lies ----

// The last inputs of an octet of columns. A token's own does not take the place of one that it needs.
struct History {
  __device__ uint4& operator[](int position) { return inputs[static_cast<unsigned>(position) % kMaxTaps]; }

  uint4 inputs[kMaxTaps];
};

// One layer's part of a slot's state, or of its snapshot.
class StatePages {
 public:
  __device__ static StatePages own(const Problem& problem, int slot) { return {problem, 2 * slot}; }
  __device__ static StatePages snapshot(const Problem& problem, int slot) { return {problem, 2 * slot + 1}; }

  // The matrices' columns from `column` on, counted through the heads.
  __device__ float4* matrix(int column) const {
    return reinterpret_cast<float4*>(at(column * problem_.key_dim * sizeof(float)));
  }

  __device__ History& history(int column) const {
    return *reinterpret_cast<History*>(at(problem_.history_offset() + column / 8 * sizeof(History)));
  }

 private:
  __device__ StatePages(const Problem& problem, int table)
      : problem_(problem), places_(problem.batch.state_tables + table * problem.batch.state_pages) {}

  __device__ std::byte* at(unsigned offset) const {
    const CacheLayout& cache = problem_.cache;
    const unsigned planes = cache.shape.planes, cell_units = cache.shape.cell_bytes / kUnitBytes;
    const unsigned unit = problem_.first_unit + offset / kUnitBytes, cell = unit / cell_units;
    return cache.cell(cell % planes, places_[cell / planes]) + (unit % cell_units * kUnitBytes + offset % kUnitBytes);
  }

  const Problem& problem_;
  const int32_t* places_;
};

__device__ inline const uint16_t* input_row(const Problem& problem, int row) {
  return problem.in + static_cast<size_t>(row) * problem.in_width;
}

__device__ inline uint4 load_input(const Problem& problem, int row, int column) {
  return *reinterpret_cast<const uint4*>(input_row(problem, row) + column);
}

// The inputs of the tokens just before the one at `index` in a span, the oldest first.
struct Past {
  static constexpr int kLength = kMaxTaps - 1;

  __device__ void load(const Problem& problem, const BatchSpan& span, int index, int column) {
    History* const history = index < kLength ? &StatePages::own(problem, span.slot).history(column) : nullptr;
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      const int token = index - kLength + i, position = span.first_position + token;
      inputs[i] = token >= 0      ? load_input(problem, span.first_row + token, column)
                  : position >= 0 ? (*history)[position]
                                  : uint4{};
    }
  }

  __device__ void push(uint4 input) {
#pragma unroll
    for (int i = 0; i < kLength; ++i) inputs[i] = i + 1 < kLength ? inputs[i + 1] : input;
  }

  __device__ void store(History& history, int end_position) const {
#pragma unroll
    for (int i = 0; i < kLength; ++i) history[end_position - kLength + i] = inputs[i];
  }

  uint4 inputs[kLength];
};

// ---- Before and after the recurrence. Half a warp, a team, takes one head of one token: an octet for each lane. ----

inline constexpr int kTeamSize = kMaxDim / 8;

__device__ inline int team() { return threadIdx.x / kTeamSize; }
__device__ inline int team_element() { return threadIdx.x % kTeamSize * 8; }

__device__ inline float sum_of_squares(const Octet& x) {
  float sum = 0.0F;
#pragma unroll
  for (const float element : x.at) sum = fmaf(element, element, sum);
  return sum;
}

__device__ inline float sum_over_team(float sum) {
  const unsigned lanes = 0xFFFFU << (threadIdx.x & kTeamSize);
#pragma unroll
  for (int bit = kTeamSize / 2; bit > 0; bit /= 2) sum += __shfl_xor_sync(lanes, sum, bit);
  return sum;
}

__device__ inline Octet load_floats(const float* source) {
  const float4 a = reinterpret_cast<const float4*>(source)[0], b = reinterpret_cast<const float4*>(source)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void store_floats(float* target, const Octet& x, float factor) {
  reinterpret_cast<float4*>(target)[0] = {x.at[0] * factor, x.at[1] * factor, x.at[2] * factor, x.at[3] * factor};
  reinterpret_cast<float4*>(target)[1] = {x.at[4] * factor, x.at[5] * factor, x.at[6] * factor, x.at[7] * factor};
}

struct alignas(16) QueryAndKey {
  float query[kMaxDim];
  float key[kMaxDim];
};

// With the value multiplied by beta = sigmoid(b) beforehand, a step is S = decay S + outer(k, v - erasure k S).
struct alignas(8) Gates {
  float decay;
  float erasure;
};

enum HeadKind { kQuery, kKey, kValue };

// Convolves one head, token after token. Lanes past the head's end repeat its first octet, and then count as zeros.
template <typename T>
class Preparer {
 public:
  struct Input {
    uint4 octet;
    T b, a;
  };

  __device__ Preparer(const Problem& problem, HeadKind kind, int head) : problem_(problem), kind_(kind), head_(head) {
    const int dim = kind == kValue ? problem.value_dim : problem.key_dim;
    in_head_ = team_element() < dim;
    column_ = kind * problem.key_heads * problem.key_dim + head * dim + (in_head_ ? team_element() : 0);
#pragma unroll
    for (int tap = 0; tap < kMaxTaps; ++tap) {
      const int row = tap - (kMaxTaps - problem.taps);
      const uint16_t* const weights = problem.convolution + row * problem.z_column() + column_;
      weights_[tap] = row >= 0 ? *reinterpret_cast<const uint4*>(weights) : uint4{};
    }
    decay_rate_ = problem.decay_rate[head];
    decay_bias_ = problem.decay_bias[head];
  }

  __device__ bool in_head() const { return in_head_; }
  __device__ int column() const { return column_; }

  __device__ Input load(int row) const {
    const T* const gates = reinterpret_cast<const T*>(input_row(problem_, row)) + head_;
    return {load_input(problem_, row, column_), gates[problem_.b_column()], gates[problem_.a_column()]};
  }

  // Writes a query or key padded to kMaxDim, or a value and its gates.
  __device__ void prepare(const Past& past, const Input& input, float* out, Gates* gates) const {
    const Octet x = convolve(past, input.octet);
    if (kind_ != kValue) {
      const float scale = kind_ == kQuery ? rsqrtf(static_cast<float>(problem_.key_dim)) : 1.0F;
      const float factor = rsqrtf(sum_over_team(in_head_ ? sum_of_squares(x) : 0.0F) + 1e-6F) * scale;
      return store_floats(out + team_element(), x, in_head_ ? factor : 0.0F);
    }
    const float beta = times_sigmoid(1.0F, to_float(input.b));
    const float a = to_float(input.a) + decay_bias_;
    const float decay = expf(-decay_rate_ * (fmaxf(a, 0.0F) + log1pf(expf(-fabsf(a)))));
    if (in_head_) store_floats(out + team_element(), x, beta);
    if (team_element() == 0) *gates = {decay, decay * beta};
  }

 private:
  __device__ Octet convolve(const Past& past, uint4 own) const {
    Octet sum = {};
#pragma unroll
    for (int tap = 0; tap < kMaxTaps; ++tap) {
      const Octet weight = unpack<T>(weights_[tap]), x = unpack<T>(tap < Past::kLength ? past.inputs[tap] : own);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum.at[i] = fmaf(weight.at[i], x.at[i], sum.at[i]);
    }
#pragma unroll
    for (float& element : sum.at) element = activate<OCTAVO_SILU>(element);
    return sum;
  }

  const Problem& problem_;
  HeadKind kind_;
  int head_, column_;
  bool in_head_;
  uint4 weights_[kMaxTaps];
  float decay_rate_, decay_bias_;
};

// Turns a head's results into its part of the op's output. What else it needs is loaded before they are known.
template <typename T>
class Finisher {
 public:
  __device__ Finisher(const Problem& problem, int row, int head) : problem_(problem) {
    const int column = head * problem.value_dim + team_element();
    if (team_element() >= problem.value_dim) return;
    out_ = problem.out + static_cast<size_t>(row) * problem.value_columns() + column;
    z_ = load_input(problem, row, problem.z_column() + column);
    weights_ = *reinterpret_cast<const uint4*>(problem.norm + team_element());
  }

  __device__ Octet load(const float* results) const {
    return out_ != nullptr ? load_floats(results + team_element()) : Octet{};
  }

  __device__ void finish(Octet x) const {
    const float scale =
        rsqrtf(sum_over_team(sum_of_squares(x)) / static_cast<float>(problem_.value_dim) + problem_.norm_epsilon);
    const Octet z = unpack<T>(z_), weights = unpack<T>(weights_);
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at[i] = x.at[i] * scale * weights.at[i] * activate<OCTAVO_SILU>(z.at[i]);
    if (out_ != nullptr) *reinterpret_cast<uint4*>(out_) = pack<T>(x);
  }

 private:
  const Problem& problem_;
  uint16_t* out_ = nullptr;
  uint4 z_ = {}, weights_ = {};
};

// ---- The recurrence ----

__device__ inline float2 add(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }

// Eight columns of a head's matrix in a warp's registers. The columns of a matrix never meet, so its strips can run
// anywhere. Lane l has pair l % 4 of the columns, and part l / 4 of the keys: four of every 32.
class Strip {
 public:
  static constexpr int kColumns = 8;
  static constexpr int kPairs = kColumns / 2;
  static constexpr int kParts = kWarpSize / kPairs;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int pair() { return lane() % kPairs; }

  // A strip is stored as its registers are, and lies within one unit. Null stands for zeros.
  __device__ void load(const float4* source, int key_dim) {
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      const bool stored = source != nullptr && i / 2 * kDimUnit < key_dim;
      cells_[i / 2][i % 2] = stored ? __ldcs(source + i * kWarpSize + lane()) : float4{};
    }
  }

  __device__ void store(float4* target, int key_dim) const {
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      if (i / 2 * kDimUnit < key_dim) __stcs(target + i * kWarpSize + lane(), cells_[i / 2][i % 2]);
    }
  }

  // This lane's part of x S, for a query or a key.
  __device__ float2 project(const float* x) const {
    float2 sum = {};
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const float4 elements = own_elements(x, i);
      sum = {dot(elements, cells_[i][0], sum.x), dot(elements, cells_[i][1], sum.y)};
    }
    return sum;
  }

  // Takes in a token, given k S.
  __device__ void update(const float* key, float2 recalled, float2 values, Gates gates) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const float4 keys = own_elements(key, i);
      update(cells_[i][0], gates.decay, keys, fmaf(-gates.erasure, recalled.x, values.x));
      update(cells_[i][1], gates.decay, keys, fmaf(-gates.erasure, recalled.y, values.y));
    }
  }

  // Both add a pair's parts in the same tree: from the lanes' registers, or from where they have stored them.
  __device__ static float2 sum_parts(float2 part) {
#pragma unroll
    for (int bit = kPairs; bit < kWarpSize; bit *= 2) {
      part = add(part, {__shfl_xor_sync(kAllLanes, part.x, bit), __shfl_xor_sync(kAllLanes, part.y, bit)});
    }
    return part;
  }

  template <int Count = kParts>
  __device__ static float2 sum_stored_parts(const float2* first) {
    if constexpr (Count == 1) {
      return *first;
    } else {
      return add(sum_stored_parts<Count / 2>(first), sum_stored_parts<Count / 2>(first + Count / 2 * kPairs));
    }
  }

 private:
  static constexpr int kChunks = kMaxDim / kDimUnit;

  __device__ static float4 own_elements(const float* head, int chunk) {
    return reinterpret_cast<const float4*>(head)[chunk * kParts + lane() / kPairs];
  }

  __device__ static float dot(float4 a, float4 b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
  }

  __device__ static void update(float4& cells, float decay, float4 keys, float change) {
    cells = {fmaf(keys.x, change, cells.x * decay), fmaf(keys.y, change, cells.y * decay),
             fmaf(keys.z, change, cells.z * decay), fmaf(keys.w, change, cells.w * decay)};
  }

  float4 cells_[kChunks][2];
};

}  // namespace octavo::cuda::delta
