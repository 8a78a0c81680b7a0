// The ops that work on each row by itself.

#pragma once

#include <octavo/backend.h>

#include "cuda/batch.h"
#include "cuda/rowwise/rounding.h"
#include "cuda/support/queue.h"

namespace octavo::cuda {

inline constexpr int kMaxNormWidth = 16384;

// Where an op writes. The width is a multiple of 8.
struct Rows {
  OctavoDType dtype;
  int count;
  int width;
  void* data;
};

// Its rows are those of the tokens from `first_token` on.
struct Table {
  const void* data;
  int first_token;
  int rows;
};

// As OctavoEmbed. It starts only when earlier kernels have ended, so that all after it may read the Batch, and the
// pages that the step has copied.
void embed(const Queue& queue, const Rows& out, const Table& table, const int32_t* tokens, float scale);

// As OctavoInput, with each row's values or null. Without `in` it starts as `embed` does.
void take_insets(const Queue& queue, const Rows& out, const void* in, const float* const* insets);

// The rows may have any width. Both sides have room up to a multiple of 16 bytes.
void copy_rows(const Queue& queue, const Rows& out, const void* in);

// out[r] is the mean of the `count` rows from r * count on.
void average_rows(const Queue& queue, const Rows& out, const void* in, int count);

// out[r] = in[indices[r]].
void select_rows(const Queue& queue, const Rows& out, const void* in, const int32_t* indices);

// out[r] = in[r] + table[rows[r].position + offset].
void add_positions(const Queue& queue, const Rows& out, const void* in, const void* table, int offset,
                   const BatchRow* rows);

// As OctavoNorm, with null for what is absent.
struct NormOperands {
  const void* in;
  const void* residual;
  void* sum;
  const void* weight;
  const void* bias;
  OctavoNormKind kind;
  float epsilon;
  float weight_offset;
  RoundedRows rounded;        // If they exist, they get the output too, as `round_rows` would make them.
  bool rounded_only = false;  // And then `out` is left as it is.
};

void normalise(const Queue& queue, const Rows& out, const NormOperands& operands);

void round_rows(const Queue& queue, const RoundedRows& out, const Rows& in);

void apply_activation(const Queue& queue, const Rows& out, const void* in, OctavoActivationKind kind, bool gated);

// As OctavoGate. `addend` may be null.
struct GateOperands {
  const void* in;
  const void* gate;
  const void* addend;
  int gate_width;
};

void apply_gate(const Queue& queue, const Rows& out, const GateOperands& operands);

// As OctavoGather. Without `more`, its width is 0.
struct GatherOperands {
  const void* in;
  const void* more;
  const float* order;
  int in_width;
  int more_width;
};

// All the rows may have any width.
void gather_columns(const Queue& queue, const Rows& out, const GatherOperands& operands);

// Turns each x into cap * tanh(x / cap), in place. The rows are F32, and of any width.
void apply_softcap(const Queue& queue, const Rows& rows, float cap);

}  // namespace octavo::cuda
