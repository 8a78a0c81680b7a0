// The delta rule's layouts, and its kernels' parameters and launches.

#pragma once

#include <octavo/backend.h>

#include "cuda/batch.h"
#include "cuda/cache/layout.h"
#include "cuda/support/queue.h"

namespace octavo::cuda::delta {

// Smaller heads and shorter convolutions are worked on as if padded with zeros.
inline constexpr int kMaxDim = 128;
inline constexpr int kMaxTaps = 4;
inline constexpr int kDimUnit = 32;

// A state is cut into units that no cell's end can split.
inline constexpr unsigned kUnitBytes = PageShape::kCellUnit;

struct Shape {
  int key_heads, key_dim, value_heads, value_dim;

  explicit Shape(const OctavoDeltaRule& op)
      : key_heads(op.key_heads), key_dim(op.key_dim), value_heads(op.value_heads), value_dim(op.value_dim) {}

  constexpr int key_head_of(int value_head) const { return value_head / (value_heads / key_heads); }
  constexpr int value_columns() const { return value_heads * value_dim; }

  // ---- The input's columns. Those before z are convolved. ----
  constexpr int v_column() const { return 2 * key_heads * key_dim; }
  constexpr int z_column() const { return v_column() + value_columns(); }
  constexpr int b_column() const { return z_column() + value_columns(); }
  constexpr int a_column() const { return b_column() + value_heads; }

  // ---- A layer's state: the heads' matrices, and then the convolved columns' last inputs. ----
  constexpr unsigned history_offset() const { return value_columns() * key_dim * sizeof(float); }
  constexpr unsigned state_units() const {
    return ceil_div<unsigned>(history_offset() + kMaxTaps * z_column() * sizeof(uint16_t), kUnitBytes);
  }

  // ---- A row of the scratch, in floats: each key head's query and key, the values, and four for each head's gates.
  // The scan replaces the values with its results. ----
  constexpr int scratch_values() const { return key_heads * 2 * kMaxDim; }
  constexpr int scratch_gates() const { return scratch_values() + value_columns(); }
  constexpr int scratch_width() const { return round_up(scratch_gates() + 4 * value_heads, 32); }
};

// One op, with its values and weights as device addresses.
struct Layer : Shape {
  OctavoDType dtype;
  int taps;
  float norm_epsilon;
  int in_width;
  const uint16_t* in;
  uint16_t* out;
  const uint16_t* convolution;
  const float* decay_rate;
  const float* decay_bias;
  const uint16_t* norm;
  unsigned first_unit;  // Of its part of a slot's state.
};

struct Problem : Layer {
  Batch batch;
  CacheLayout cache;
  float* scratch;
};

// One kernel for the `count` spans from `first`, each of which is one token, or lies past the Batch's last.
void launch_decode(const Queue& queue, const Problem& problem, int first, int count);

// Three kernels for the first `count` spans, which must be all that have several tokens. The step has no padding.
void launch_prefill(const Queue& queue, const Problem& problem, int count, int rows);

}  // namespace octavo::cuda::delta
