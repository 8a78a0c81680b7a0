#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/batch.h"
#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/pages.h"
#include "cpu/weights.h"

namespace octavo::cpu {

// Gated DeltaNet, token by token.
//
// A slot's state is one run of floats that goes on from page to page. Each value head of each op has a record in it:
// the last inputs of its convolution, and then S in tiles of kStateWidth columns. Heads that share a key head each keep
// its inputs, so one thread takes a head through a whole span without waiting for any other.
class DeltaRule {
 public:
  DeltaRule(Device& device, const Weights& weights, const Pages& pages, const OctavoProgram& program);

  static int state_pages(const OctavoProgram& program, size_t page_bytes);
  static size_t workspace_bytes(const OctavoProgram& program, int threads);

  void run(const OctavoDeltaRule& op, const Batch& batch, const float* in, size_t in_width, float* out);

 private:
  Device& device_;
  const Weights& weights_;
  const Pages& pages_;
  int state_pages_;
  std::vector<size_t> offsets_;  // Where an op's records start, by the value that it writes.
  PerThread<float> scratch_;
};

}  // namespace octavo::cpu
