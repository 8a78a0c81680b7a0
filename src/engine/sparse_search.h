// MInference's offline search: which pattern suits each head of a model.

#pragma once

#include <optional>
#include <string>

#include "engine/options.h"

namespace octavo {

struct SparseSearchOptions {
  std::string output = "patterns.json";
  std::string prompt_file;
  std::optional<int> input_len;
  std::optional<int> budget;
  std::optional<double> density;
};

// Reads one prompt densely. In each chunk every head also attends with each candidate pattern, and in the end gets the
// one whose outputs were nearest to the dense ones; or, with a density, nearest for their cost. Throws as loading a
// model does.
void search_patterns(EngineOptions options, const SparseSearchOptions& search);

}  // namespace octavo
