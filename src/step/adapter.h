#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/hash.h"

namespace octavo {

// A LoRA adapter, checked against the model and whole in memory, so that using it cannot fail.
struct Adapter {
  // For one linear, in the model's dtype: `rank` rows of its inputs, and a row of `rank` for each of its outputs.
  struct Factors {
    std::string module;
    int rank = 0;
    float scale = 0;
    std::vector<std::byte> down;
    std::vector<std::byte> up;
  };

  std::string name;              // For people.
  Digest digest = {};            // Of the factors.
  std::vector<Factors> factors;  // Sorted by module.
};

}  // namespace octavo
