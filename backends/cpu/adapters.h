#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/banks.h"
#include "cpu/batch.h"
#include "cpu/device.h"
#include "cpu/memory.h"
#include "cpu/range.h"

namespace octavo::cpu {

// Runs OctavoAdapt. A step's rows are sorted by bank and cut into tiles, which go through the product kernels: threads
// first share out the strips of `down`, and then the output's columns. No sum is ever split.
class Adapters {
 public:
  // An op's values, and its base's and output's width.
  struct Values {
    OctavoRows rows;
    const float* in;
    int in_width;
    const float* base;
    float* out;
    int width;
  };

  Adapters(Device& device, const OctavoProgram& program);

  // With the banks.
  static size_t workspace_bytes(const OctavoProgram& program, int threads);

  Banks& banks() { return banks_; }

  // Once in a step, before its ops.
  void sort_rows(const Batch& batch);
  void run(const OctavoAdapt& op, const Values& values);

 private:
  struct Row {
    int bank, index;
    auto operator<=>(const Row&) const = default;
  };
  struct Order {
    std::vector<Row> rows;
    std::vector<Range> tiles;  // Of `rows`, each within one bank.

    void sort();
  };
  class Tile;

  Device& device_;
  OctavoDType dtype_;
  Banks banks_;
  size_t middle_stride_;  // 0 if the program has no such op.
  Memory middles_;        // In the sorted order.
  PerThread<float> inputs_;
  Order orders_[2];  // Indexed by OctavoRows.
};

}  // namespace octavo::cpu
