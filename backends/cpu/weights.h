#pragma once

#include <octavo/backend.h>

#include <vector>

#include "cpu/memory.h"
#include "cpu/packed.h"
#include "cpu/strip.h"
#include "cpu/thread_pool.h"

namespace octavo::cpu {

// A weight in its own dtype or packing, as a stack of `count` matrices. Each 64 rows of a matrix are the columns of a
// panel, and zeros fill its last panel and its last run. A plain panel goes by panel_index, and others by a
// PanelLayout.
struct PackedMatrix {
  OctavoDType dtype;
  OctavoFormat format;
  int count, rows, columns;
  std::byte* data;

  int panels() const { return ceil_div(rows, kPanelWidth); }
  size_t step_bytes() const { return kPanelWidth * element_bytes(dtype); }  // Of a plain panel.
  PanelLayout layout() const {
    const int group = format.packing == OCTAVO_MXFP4 ? kRunSteps : format.group > 0 ? format.group : columns;
    return {format.packing, dtype, format.has_zeros != 0, group};
  }
  size_t panel_bytes() const {
    return format.packing == OCTAVO_PLAIN ? round_up(columns, kRunSteps) * step_bytes()
                                          : layout().line_offset(columns - 1) + kLineBytes;
  }
  size_t bytes() const { return panel_bytes() * panels() * count; }

  // Matrix `index` of the stack.
  PackedMatrix operator[](int index) const {
    return {dtype, format, 1, rows, columns, data + panel_bytes() * panels() * index};
  }
  std::byte* panel(int index) const { return data + index * panel_bytes(); }

  // Of a plain or an INT8 matrix.
  void read_row(int row, float* out) const;
};

// A program's weights, each held once however many ops read it.
class Weights {
 public:
  Weights(const OctavoProgram& program, ThreadPool& pool);

  static size_t bytes(const OctavoProgram& program);

  // The right-hand side of a product, or a table. Experts' `up` stacks two matrices for each expert.
  const PackedMatrix& matrix(int weight) const { return matrices_[weight]; }
  // Any other weight, in F32, row after row. Null for OCTAVO_NONE.
  const float* vector(int weight) const { return weight == OCTAVO_NONE ? nullptr : vectors_[weight].data(); }
  int rows(int weight) const { return matrices_[weight].rows; }
  int columns(int weight) const { return matrices_[weight].columns; }

 private:
  void pack_matrices(const OctavoProgram& program, ThreadPool& pool);

  Memory memory_;
  std::vector<PackedMatrix> matrices_;
  std::vector<std::vector<float>> vectors_;
};

}  // namespace octavo::cpu
