#pragma once

#include <string>

#include "engine/options.h"
#include "server/serve.h"

namespace octavo {

struct BatchOptions {
  std::string input_file;
  std::string output_file;
  ServerOptions server;  // Only what shapes replies counts.
};

// Answers, as a server would, each row of the input that the output does not answer yet. A row's
// failure is a row of the output. Throws Error if the files or the engine fail.
void run_batch(const EngineOptions& engine_options, const BatchOptions& options);

}  // namespace octavo
