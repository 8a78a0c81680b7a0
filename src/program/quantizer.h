// Quantizes a plain checkpoint while it loads.

#pragma once

#include <octavo/backend.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "base/dtype.h"

namespace octavo {

// The formats to make, but for how they round their inputs.
struct Recipe {
  OctavoFormat layers = {};
  OctavoFormat head = {};  // And the embedding, if the two are tied.
};

// For "fp8", "int8" or "int4"; nothing for another name.
std::optional<Recipe> find_recipe(std::string_view name, const OctavoDeviceInfo& device);

// Writes a row as `read_weight` must, with its scales in `dtype`.
void quantize_row(std::span<const float> row, const OctavoFormat& format, DType dtype, std::byte* out);

}  // namespace octavo
