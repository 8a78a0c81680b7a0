// Divides a step's attention between the two kernels and among their blocks. No choice made here changes a result.

#pragma once

#include <octavo/backend.h>

#include <span>
#include <vector>

#include "cuda/attention/layout.h"

namespace octavo::cuda::attention {

struct ScheduleShape {
  int group;  // Heads for each KV head.
  int kv_heads;
  int width, window;
  int decode_blocks, prefill_blocks;
  int partials;               // Room for partial results, for each KV head.
  bool skips_sparse = false;  // The layers have patterns, and so other kernels for sparse spans.
};

// Each list has its longest work first.
struct Schedule {
  std::vector<Work> decode, prefill;
};

Schedule make_schedule(std::span<const OctavoSpan> spans, std::span<const OctavoInset> insets,
                       const ScheduleShape& shape);

// The longest that either list can be.
int most_work(const OctavoLimits& limits, const ScheduleShape& shape);

// The most partial results that a step could use, for each KV head.
int64_t most_partials(const OctavoLimits& limits, const ScheduleShape& shape);

}  // namespace octavo::cuda::attention
