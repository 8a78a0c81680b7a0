#pragma once

#include <string>
#include <vector>

#include "engine/options.h"

namespace octavo {

// Each field is the flag of the same name.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::vector<std::string> served_model_name;
  std::string chat_template;
};

// Loads the model and serves it until SIGINT or SIGTERM. Throws Error if it cannot start, or if the
// engine fails.
void serve(const EngineOptions& engine_options, const ServerOptions& options);

}  // namespace octavo
