// What a sequence may have beside its tokens: images and an adapter.

#pragma once

#include <map>
#include <vector>

#include "conformance/harness/program.h"

namespace octavo::conformance {

// Some positions of a sequence. Spans may cut it unless it is mutual.
struct Inset {
  int first, count;
  bool is_mutual = true;
  std::vector<float> values;  // Empty if the program has no OctavoInput.

  int end() const { return first + count; }
};
using Insets = std::vector<Inset>;

// Gives them values for the program's OctavoInput, which no 16-bit dtype holds exactly.
Insets with_values(const Program& program, Insets insets, uint64_t seed);

// Null if there is none.
const Inset* inset_at(const Insets& insets, int position);

struct Factors {
  float scale;
  Weight down, up;
};
using Adapter = std::map<int, Factors>;  // By site.

// The program's sites take the ranks by turns, and a rank of 0 leaves one out. Products are about as large as bases.
Adapter random_adapter(const Program& program, const std::vector<int>& ranks, uint64_t seed);

}  // namespace octavo::conformance
