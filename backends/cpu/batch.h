// A step's rows, resolved against the slots.

#pragma once

#include <cstdint>
#include <vector>

namespace octavo::cpu {

// A sequence's pages, for each cache group and lastly for its state.
using PageTables = std::vector<std::vector<int32_t>>;

struct Batch {
  struct Row {
    int32_t token, position, slot;
    int32_t last_seen;  // Its own position, or the last of its mutual inset. It never falls within a span.
    int32_t bank;
    const PageTables* pages;
    const float* inset = nullptr;  // Its values for the OctavoInput, if an inset gives them.
  };
  struct Span {
    int first_row, row_count;
    int snapshot_after;
    bool is_sparse;
  };

  std::vector<Row> rows;
  std::vector<Span> spans;
  std::vector<int> outputs;  // The token row of each output row.
};

}  // namespace octavo::cpu
