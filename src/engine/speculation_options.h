#pragma once

#include <optional>
#include <string>

#include "engine/options.h"
#include "schedule/ngrams.h"

namespace octavo {

// --speculative-config and its short forms.
struct SpeculationOptions {
  std::string model;  // The draft model; empty for n-grams.
  std::string revision;
  std::string quantization;
  Ngrams ngrams;
  int tokens = 0;
  int most_streams = 0;
  bool is_adaptive = true;  // Or else it guesses all that it can, whatever that costs.
};

// Nothing if speculation is off. Throws InvalidArgument.
std::optional<SpeculationOptions> read_speculation(const EngineOptions& options);

}  // namespace octavo
