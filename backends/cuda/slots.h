#pragma once

#include <octavo/backend.h>

#include "cuda/batch.h"
#include "cuda/cache/layout.h"
#include "cuda/support/queue.h"
#include "cuda/support/staging.h"

namespace octavo::cuda {

// How many rows a step's kernels work on. It may be more than the step has.
struct RowCounts {
  int tokens;
  int outputs;

  int of(OctavoRows rows) const { return rows == OCTAVO_ROWS_TOKENS ? tokens : outputs; }
};

// The slots' last tokens and page tables, which live on the device, and the rows that a step makes of them.
class Slots {
 public:
  // All on the device.
  struct Arrays {
    int32_t* last_tokens;
    int32_t* page_tables;  // The groups', and then the states'.
    int32_t* span_count;
    BatchSpan* spans;
    BatchRow* rows;
    int32_t* row_spans;
    int32_t* tokens;       // Of each token row.
    const float** insets;  // Likewise: its values for the OctavoInput, pinned, or null.
    int32_t* output_rows;  // The token row of each output row.
  };

  static uint64_t workspace_bytes(const OctavoLimits& limits, int groups, int state_pages);

  Slots(const OctavoProgram& program, int state_pages);

  const Arrays& arrays() const { return arrays_; }
  const Batch& batch() const { return batch_; }

  // Applies the step and lays out its rows, with harmless ones after them up to `padded`.
  void begin_step(const Queue& queue, Staging& staging, const CacheLayout& cache, const OctavoStep& step,
                  RowCounts padded) const;

 private:
  int32_t entry_of(const OctavoPageUpdate& update) const;

  int groups_;
  int inset_width_;
  DeviceBuffer<int32_t> memory_;
  Arrays arrays_;
  Batch batch_;
};

}  // namespace octavo::cuda
