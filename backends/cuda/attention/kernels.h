// The kernels' parameters and launches.

#pragma once

#include <octavo/backend.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "cuda/attention/layout.h"
#include "cuda/batch.h"
#include "cuda/support/queue.h"

namespace octavo::cuda::attention {

// Divides numbers below 2^31 with a product and a shift. A division takes 25 instructions, which small batches feel.
class Divisor {
 public:
  explicit Divisor(uint32_t value)
      : value_(value), shift_(31 + std::bit_width(value - 1)), factor_(ceil_div(uint64_t{1} << shift_, value)) {}

  constexpr uint32_t value() const { return value_; }
  constexpr uint32_t quotient(uint32_t number) const { return uint64_t{number} * factor_ >> shift_; }
  constexpr uint32_t remainder(uint32_t number) const { return number - quotient(number) * value_; }

 private:
  uint32_t value_, shift_, factor_;
};

// One layer of the cache, as a step sees it.
struct Layer {
  OctavoDType dtype;  // Of the queries and the output, and of the cache unless it is FP8.
  bool fp8;
  int heads, kv_heads, head_dim, window;
  const BatchRow* rows;
  const int32_t* page_tables;  // Of the layer's group.
  int pages_per_slot;
  std::byte* pages;
  size_t page_stride;
  unsigned block_stride;  // A block's keys and values.
  Divisor by_group, by_kv_heads, by_page_blocks;
};

// What an FP8 cache divides keys or values by.
struct CacheScale {
  float value, inverse;
  float largest;  // The number that becomes the largest E4M3.
};

struct Rope {
  const void* in;  // Query, key and value heads.
  const void* query_norm;
  const void* key_norm;
  const float* frequencies;
  int frequency_count;  // Even.
  float norm_epsilon, norm_offset, scale;
  CacheScale key_scale, value_scale;
};

// A product x of a query and a key weighs 2^(scale * x); or, if `squeeze` is above 0, 2^(scale * t), where t is the
// hyperbolic tangent 1 - 2 / (1 + 2^(squeeze * x)).
struct Scoring {
  float scale, squeeze;
};

struct Problem {
  Layer layer;
  const void* queries;
  void* out;
  Scoring scoring;
  float out_scale;
  const float* sinks;  // For each head, or null.
  const Work* work;
};

// How many empty items must end a list, for each of a grid's blocks to come upon one.
constexpr int end_marks(int blocks, int kv_heads) { return 2 * blocks / kv_heads + 1; }

void launch_rope_store(const Queue& queue, const Layer& layer, const Rope& rope, void* queries, int rows);

struct Partials {
  float* results;      // Indexed [partial][KV head].
  uint32_t* arrivals;  // Likewise. Zero between kernels.
};

// How many decode blocks have registers on a multiprocessor. An FP8 tile arrives in half the time but takes no less
// work, so a third block helps.
constexpr int decode_blocks_by_registers(int width, bool fp8) { return fp8 && width <= 128 ? 3 : 2; }

// How many of those also have room for a tile's keys and values.
constexpr int most_decode_blocks_per_sm(const Gpu& gpu, int width, bool fp8) {
  return decode_blocks_by_registers(width, fp8) - (gpu.shared_bytes >= 160 * 1024 ? 0 : 1);
}

// If `rope.in` is set, it takes the place of `problem.queries` and the kernel stores the new keys and values. Then each
// span must be one token of at most kDecodeRows rows, and must read nothing that another span writes.
void launch_decode(const Queue& queue, const Problem& problem, const Rope& rope, const Partials& partials,
                   int blocks_per_sm);

// Both prefill kernels have a block for each multiprocessor. A block keeps the total of its finished segments in its
// share of `totals`, unless shared memory has room for it.
constexpr int total_floats(int width) { return kPrefillRows * width; }
constexpr bool totals_fit_on_hopper(int width) { return width <= 128; }
void launch_prefill_portable(const Queue& queue, const Problem& problem, float* totals);
void launch_prefill_sm90(const Queue& queue, const Problem& problem, float* totals);

}  // namespace octavo::cuda::attention
