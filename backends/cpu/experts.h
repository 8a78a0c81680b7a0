#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/range.h"
#include "cpu/weights.h"

namespace octavo::cpu {

// A mixture of experts. Each token's row is copied once for each expert that it picks, and the copies are grouped by
// expert, so that an expert's weights are read once for all of its tokens. A step that would need too much room for
// that goes in several rounds.
//
// A product's bits do not depend on the rows around it, and a token adds up its own picks, best first.
class Experts {
 public:
  Experts(Device& device, const Weights& weights, const OctavoProgram& program);

  static size_t workspace_bytes(const OctavoProgram& program);

  void run(const OctavoExperts& op, const float* in, int rows, float* out);

 private:
  // Some of one expert's copies.
  struct Block {
    int expert;
    Range rows;
  };
  class Round;

  Device& device_;
  const Weights& weights_;
  Memory workspace_;
  std::vector<int> places_;  // For each expert, the row of its next copy.
  std::vector<Block> blocks_;
};

}  // namespace octavo::cpu
