// Every option of every subcommand is declared once, in settings.cpp. The tables point into their
// argument.

#pragma once

#include <vector>

#include "cli/bench.h"
#include "cli/option.h"
#include "engine/options.h"
#include "loadgen/options.h"
#include "server/serve.h"

namespace octavo {

std::vector<Option> options_of(EngineOptions& engine);
std::vector<Option> options_of(ServerOptions& server);
std::vector<Option> options_of(BenchOptions& bench);
std::vector<Option> options_of(LatencyOptions& latency);
std::vector<Option> options_of(ThroughputOptions& throughput);
std::vector<Option> options_of(LoadOptions& load);

// So that vLLM's launch scripts run. These are in vllm_flags.cpp.
std::vector<Option> other_vllm_options();

}  // namespace octavo
