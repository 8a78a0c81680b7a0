#pragma once

#include <string>
#include <vector>

#include "conformance/harness/numbers.h"

namespace octavo::conformance {

struct Weight {
  int rows, columns;
  OctavoDType dtype;         // If it is packed, the program's.
  std::vector<float> data;   // Exact in the dtype; or what `packed` stands for.
  size_t period = SIZE_MAX;  // After so many elements the matrix repeats itself. If packed, that is whole rows.
  OctavoFormat format{};
  std::vector<uint8_t> packed;
  std::vector<float> peaks;  // The largest magnitude in each packed row.

  size_t start_of(int row) const { return static_cast<size_t>(row) * columns % period; }
  const float* row(int index) const { return data.data() + start_of(index); }
  float peak(int index) const { return peaks[start_of(index) / columns]; }
  bool is_packed() const { return format.packing != OCTAVO_PLAIN; }
  OctavoWeight view() const {
    return {"weight", format.packing == OCTAVO_FP8 ? OCTAVO_F32 : dtype, rows, columns, format};
  }
  // As OctavoProgram::read_weight.
  void read(int first_row, int row_count, void* out) const;
};

// As in "INT4/128 with zeros, inputs INT8/32".
std::string describe(const OctavoFormat& packed);

void round_to(OctavoDType dtype, std::vector<float>& numbers);

Weight random_weight(int rows, int columns, OctavoDType dtype, float spread, float mean, uint64_t seed);

// For a product that keeps its input's spread. It takes little memory, however many rows it has.
// Scales differ widely from group to group, and some are negative or zero.
Weight random_stack(int rows, int columns, OctavoDType dtype, const OctavoFormat& format, uint64_t seed);

// Row r has, by r % 4: the least number, as far below its zero as can be; the greatest, as far above;
// the two by turns; or the numbers nearest to zero, which in FP8 are subnormal.
Weight extreme_weight(int rows, int columns, OctavoDType dtype, const OctavoFormat& format);

}  // namespace octavo::conformance
