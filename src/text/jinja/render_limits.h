#pragma once

#include <cstddef>

namespace octavo::jinja {

// For one rendering.
struct Limits {
  size_t steps = 50'000'000;  // A step is a node evaluated, an item visited or 16 bytes read.
  size_t memory_bytes = size_t{512} << 20;
  size_t value_bytes = size_t{64} << 20;  // Of one string or list, and of the output.
  int depth = 1500;                       // Of nested calls, expressions and values, all told.
};

}  // namespace octavo::jinja
