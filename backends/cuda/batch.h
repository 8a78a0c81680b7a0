// A step's rows as kernels see them. The arrays are on the device at fixed addresses, so that a
// captured graph serves any step. The first kernel of a step fills them.

#pragma once

#include <cstdint>

namespace octavo::cuda {

struct BatchSpan {
  int32_t slot;
  int32_t first_row;
  int32_t token_count;
  int32_t first_position;
  int32_t snapshot_after;
};

// Which keys a row sees. Neither number falls from row to row of a span.
struct alignas(8) Sight {
  int32_t position;
  int32_t last_seen;  // Its position, but in a mutual inset.
};

struct BatchRow : Sight {
  int32_t slot;  // -1 for a row that only pads the step to a graph's size.
};

struct Batch {
  const int32_t* span_count;
  const BatchSpan* spans;  // The longest first.
  const BatchRow* rows;
  // The place of `position`'s page is page_tables[(group * slots + slot) * pages_per_slot + position / page_size].
  // Entries past a sequence's end are stale, but name pages that exist.
  const int32_t* page_tables;
  int32_t slots;
  int32_t pages_per_slot;
  int32_t page_size;
  const int32_t* row_spans;  // Each row's index in `spans`, or -1.
  // For each slot, the places of its state's pages and then of its snapshot's.
  const int32_t* state_tables;
  int32_t state_pages;
};

}  // namespace octavo::cuda
