#pragma once

#include <vector>

#include "conformance/harness/numbers.h"

namespace octavo::conformance {

struct Weight {
  int rows, columns;
  OctavoDType dtype;
  std::vector<float> data;             // Exact in the dtype, or in MXFP4.
  size_t period = SIZE_MAX;            // After so many elements the matrix repeats itself, and `data` ends a row later.
  std::vector<uint8_t> codes, scales;  // `data` in MXFP4, if it is packed.

  size_t start_of(int row) const { return static_cast<size_t>(row) * columns % period; }
  const float* row(int index) const { return data.data() + start_of(index); }
  OctavoPacking packing() const { return codes.empty() ? OCTAVO_PLAIN : OCTAVO_MXFP4; }
  // As OctavoProgram::read_weight.
  void read(int first_row, int row_count, void* out) const;
};

Weight random_weight(int rows, int columns, OctavoDType dtype, float spread, float mean, uint64_t seed);

// For a product that keeps its input's spread. It takes little memory, however many rows it has.
Weight random_stack(int rows, int columns, OctavoDType dtype, OctavoPacking packing, uint64_t seed);

}  // namespace octavo::conformance
