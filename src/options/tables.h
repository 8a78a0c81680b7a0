// Each option of the engine and the server is declared once, for the command line, its YAML file,
// Python and C++. The tables point into their argument.

#pragma once

#include <vector>

#include "engine/options.h"
#include "options/option.h"
#include "server/serve.h"

namespace octavo {

std::vector<Option> options_of(EngineOptions& engine);
std::vector<Option> options_of(ServerOptions& server);

// The part of the server's table that shapes replies, however requests arrive.
std::vector<Option> reply_options_of(ServerOptions& server);
// The part of that which turns conversations and images into prompts.
std::vector<Option> prompt_options_of(ServerOptions& server);

// So that vLLM's launch scripts run, adds those of its flags that the table has no use of its own for.
std::vector<Option> with_vllm_options(std::vector<Option> options);

}  // namespace octavo
