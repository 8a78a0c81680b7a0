// The inner loops, compiled once for each instruction set. All that blocks, splits or orders work is outside them.
//
// No result depends on the alignment of an argument or on what lies past its end.

#pragma once

#include <octavo/backend.h>

#include <cstddef>

#include "common/sampler.h"
#include "cpu/packed.h"
#include "cpu/strip.h"

namespace octavo::cpu {

// The rows that a product had best take at once: on vectors, and at most on anything.
inline constexpr int kTileRows = 6;
inline constexpr int kMostTileRows = 32;
inline constexpr float kZeroRow[kPanelWidth] = {};

// out = start + left * right, for a tile of rows and one panel of columns. Each output is one chain of
// multiply-adds in order of depth, so a product may be cut at any even step and continued from its own output.
struct Product {
  int rows;
  int depth;
  const float* left;
  size_t left_stride;
  // The right-hand side is in runs of `run_depth` steps (even, if there are several), each given by kPanelStrips
  // pointers. Only the first `strip_count` strips matter, but all may be read, and all their columns of `start` and
  // `out` may be touched.
  const std::byte* const* strips;
  int strip_count;
  int run_depth;
  bool is_panel = false;  // The strips are one run, and take turns as panel_index says.
  const float* start = kZeroRow;
  size_t start_stride = 0;
  float* out;
  size_t out_stride;
  // Memory that a later product needs: with a panel, `upcoming_step` bytes of it are fetched for each two steps.
  const std::byte* upcoming = nullptr;
  size_t upcoming_step = 0;
};

// How a large product is cut up: a block of its input stays in the L2 cache while panels of the weight stream past.
struct Blocking {
  int tile_rows = kTileRows, rows = 96, depth = 1024;
  int one_pass_rows = 0;  // Up to this many, a product reads a panel once, from start to end.
};

// For BF16 strips, on processors that multiply two steps at once. Here a Product's steps are pairs, and so are the
// elements of its `left`. Its depth and its runs are multiples of 8 pairs, and the bits depend on whether the runs are
// multiples of 16. Given that, it may be cut between any such multiples.
struct PairKernels {
  // Zeros fill the last 16 pairs. `out` may overlap `in`, if it starts no later.
  void (*round)(const float* in, int count, float* out) = nullptr;
  void (*multiply)(const Product& product) = nullptr;
  Blocking blocking;
};

// How to normalise a row. A null `weight` or `bias` is all zeros.
struct Normalisation {
  OctavoNormKind kind;
  float epsilon;
  const float* weight;
  float weight_offset = 0;
  const float* bias = nullptr;
};

// A row of weights for each tap, and as many rows of input.
struct Convolution {
  int taps;
  const float* weights;
  size_t weight_stride, in_stride;
};

inline constexpr int kStateWidth = 32;

// Steps the delta rule through some tokens, for kStateWidth columns of one head's state. `queries`, `keys` and `values`
// have a row for each token, and q S replaces its values. Cutting the tokens anywhere gives the same bits.
struct Recurrence {
  int tokens, key_dim;
  float* state;  // key_dim by kStateWidth.
  const float* queries;
  const float* keys;
  float* values;
  size_t stride;
  const float* decays;
  const float* strengths;
};

// The denominator of a softmax is sum * exp(max).
struct SoftmaxScale {
  float max, sum;
};

// For packed weights and F32 inputs. They take the place of a Product's strips.
struct WideningKernels {
  void (*multiply_row)(const Product& product, const PackedSteps& weights);
  // Writes a panel's F32 strips one after another, each `depth` steps deep.
  void (*widen)(const PackedSteps& weights, int depth, float* strips);
};

// Their sums stay in the L1 cache.
inline constexpr int kIntegerRows = 48;

// out = start + left * right, for up to kIntegerRows rounded rows and up to a panel of columns. Each output adds up its
// runs' exact sums in order, so a product may be cut between any two runs and continued from its own output.
struct IntegerProduct {
  int rows, columns, depth;
  const std::byte* left;  // From the rows' first run, wherever `right` starts.
  size_t left_stride;
  PackedSteps right;
  const float* start;
  size_t start_stride;
  float* out;
  size_t out_stride;
};

struct IntegerKernels {
  // Rounds a row as OctavoFormat says, into RoundedRuns.
  void (*round)(const float* in, int count, const OctavoFormat& format, std::byte* out);
  void (*multiply)(const IntegerProduct& product);
};

struct Kernels {
  const char* isa;

  // Indexed by what the strips or `out` hold.
  void (*multiply[4])(const Product& product);
  // Adds steps from `begin` to `end` to `out` itself. They lie in one run, but may start anywhere in it. Slower.
  void (*add_steps[4])(const Product& product, int begin, int end);
  Blocking blocking;
  void (*narrow[3])(const float* in, int count, void* out);
  // out = in / scale, clamped and rounded. May write up to the next multiple of kStripWidth.
  void (*narrow_fp8)(const float* in, float scale, int count, Fp8* out);

  WideningKernels widening[OCTAVO_FP8 + 1];  // Indexed by the OctavoPacking.
  IntegerKernels int4, int8;
  PairKernels pairs;  // If there are any, they take all products with BF16 weights.

  void (*scale_by)(const float* in, float factor, int count, float* out);
  // out = a * a_scale + b * b_scale.
  void (*blend)(const float* a, float a_scale, const float* b, float b_scale, int count, float* out);
  void (*normalise)(const float* in, int count, const Normalisation& how, float* out);
  // out = f(in) * gate, where `gate` may be null.
  void (*activate)(OctavoActivationKind kind, const float* in, const float* gate, int count, float* out);
  // The form that OctavoExperts takes with a limit.
  void (*activate_clamped)(const float* in, const float* gate, float limit, int count, float* out);
  // out = in * sigmoid(gate).
  void (*sigmoid_gate)(const float* in, const float* gate, int count, float* out);
  // x = cap * tanh(x / cap).
  void (*soft_cap)(float* x, int count, float cap);
  // Turns each pair (x[i], x[i + pairs]).
  void (*rotate)(float* x, const float* cosines, const float* sines, int pairs);
  // x = exp(x - max x). May overwrite x up to the next multiple of kStripWidth.
  SoftmaxScale (*exponentiate)(float* x, int count);

  // out = silu(sum over the taps of weights * in).
  void (*convolve)(const Convolution& convolution, const float* in, int count, float* out);
  void (*recur)(const Recurrence& recurrence);

  backend::LogitPasses logits;
};

// The best kernels that this CPU runs, but none better than the instruction set named by `cap`, unless that is empty.
Kernels choose_kernels(const char* cap);

}  // namespace octavo::cpu
