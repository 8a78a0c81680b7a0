#pragma once

#include <octavo/backend.h>

#include <vector>

namespace octavo::ascend {

// A step's rows, all known on the host.
struct Batch {
  std::vector<OctavoSpan> spans;
  std::vector<int32_t> tokens, positions, slots;  // For each token row.
  std::vector<int32_t> outputs;                   // The token row of each output row.
};

}  // namespace octavo::ascend
