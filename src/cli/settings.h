// The options that only a subcommand has. The tables point into their argument.

#pragma once

#include <vector>

#include "batch/run.h"
#include "cli/bench.h"
#include "cli/chat.h"
#include "cli/devices.h"
#include "engine/sparse_search.h"
#include "loadgen/options.h"
#include "options/tables.h"

namespace octavo {

std::vector<Option> options_of(BatchOptions& batch);
std::vector<Option> options_of(ChatOptions& chat);
std::vector<Option> options_of(ConformanceOptions& conformance);
std::vector<Option> options_of(BenchOptions& bench);
std::vector<Option> options_of(LatencyOptions& latency);
std::vector<Option> options_of(ThroughputOptions& throughput);
std::vector<Option> options_of(LoadOptions& load);
std::vector<Option> options_of(SparseSearchOptions& search);

}  // namespace octavo
