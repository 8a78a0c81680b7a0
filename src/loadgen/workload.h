#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/token.h"
#include "loadgen/options.h"

namespace octavo::loadgen {

struct Prompt {
  std::variant<std::string, std::vector<TokenId>> input;
  int input_len = 0;  // Exact for ids; for text, the server's own count is better.
  int output_len = 0;
  double start = 0;  // Seconds into the run.
};

struct Workload {
  Prompt warmup;  // It shares no prefix with the others.
  std::vector<Prompt> prompts;
};

// The same for the same options. Throws InvalidArgument or LoadError.
Workload make_workload(const LoadOptions& options);

}  // namespace octavo::loadgen
