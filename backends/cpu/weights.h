#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/memory.h"
#include "cpu/strip.h"
#include "cpu/thread_pool.h"

namespace octavo::cpu {

// A weight in its own dtype. Each 16 of its rows are the columns of a strip, and zeros fill the last panel.
struct PackedMatrix {
  OctavoDType dtype;
  int rows, columns;
  std::byte* data;

  int panels() const { return ceil_div(rows, kPanelWidth); }
  size_t step_bytes() const { return kStripWidth * element_bytes(dtype); }
  size_t strip_bytes() const { return round_up(columns, 2) * step_bytes(); }
  size_t bytes() const { return strip_bytes() * kPanelStrips * panels(); }
  std::byte* strip(int index) const { return data + index * strip_bytes(); }

  void read_row(int row, float* out) const;
};

// A program's weights, each held once however many ops read it.
class Weights {
 public:
  Weights(const OctavoProgram& program, ThreadPool& pool);

  // The weight of a linear, or a table.
  const PackedMatrix& matrix(int weight) const { return matrices_[weight]; }
  // A weight of one row, in F32 and padded to whole panels. Null for OCTAVO_NONE.
  const float* vector(int weight) const { return weight == OCTAVO_NONE ? nullptr : vectors_[weight].data(); }
  int columns(int weight) const { return matrices_[weight].columns; }

 private:
  void pack_matrices(const OctavoProgram& program, ThreadPool& pool);

  Memory memory_;
  std::vector<PackedMatrix> matrices_;
  std::vector<std::vector<float>> vectors_;
};

}  // namespace octavo::cpu
