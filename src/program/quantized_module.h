// Finds a quantized module's tensors under the names that each tool gives them, and checks them.

#pragma once

#include <optional>
#include <string>

#include "checkpoint/quantization.h"
#include "program/quantized_rows.h"
#include "program/weight_source.h"

namespace octavo {

struct QuantizedModule {
  QuantizedRows rows;
  std::optional<float> input_scale;  // If the scheme's is fixed.
};

bool is_stored_quantized(const WeightSource& source, const std::string& module);

// Whatever contradicts the scheme or the shape throws LoadError.
QuantizedModule take_quantized(WeightSource& source, const std::string& module, const Scheme& scheme, int rows,
                               int columns, Interval kept);

}  // namespace octavo
