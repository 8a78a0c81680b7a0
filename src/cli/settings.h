// Every option of every subcommand is declared once, in settings.cpp. The tables point into their
// argument.

#pragma once

#include <vector>

#include "batch/run.h"
#include "cli/bench.h"
#include "cli/chat.h"
#include "cli/option.h"
#include "engine/options.h"
#include "loadgen/options.h"
#include "server/serve.h"

namespace octavo {

std::vector<Option> options_of(EngineOptions& engine);
std::vector<Option> options_of(ServerOptions& server);
std::vector<Option> options_of(BatchOptions& batch);
std::vector<Option> options_of(ChatOptions& chat);
std::vector<Option> options_of(BenchOptions& bench);
std::vector<Option> options_of(LatencyOptions& latency);
std::vector<Option> options_of(ThroughputOptions& throughput);
std::vector<Option> options_of(LoadOptions& load);

// The part of the server's table that shapes replies, however requests arrive.
std::vector<Option> reply_options_of(ServerOptions& server);

// So that vLLM's launch scripts run. These are in vllm_flags.cpp.
std::vector<Option> other_vllm_options();

}  // namespace octavo
