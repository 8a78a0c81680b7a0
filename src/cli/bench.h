// Benchmarks of an engine in this process, on random prompts. Results go to standard output.

#pragma once

#include <string>
#include <vector>

#include "engine/options.h"

namespace octavo {

struct BenchOptions {
  int n = 1;
  double temperature = 1;
  double top_p = 1;
  int seed = 0;
  std::string output_json;
};

// The lists have one entry for each case, or one for all.
struct LatencyOptions {
  std::vector<int> batch_size = {8};
  std::vector<int> input_len = {32};
  std::vector<int> output_len = {128};
  int num_iters = 30;
  int num_iters_warmup = 10;
};

struct ThroughputOptions {
  int num_prompts = 1000;
  int input_len = 1024;
  int output_len = 128;
};

void bench_latency(const EngineOptions& engine_options, const BenchOptions& bench_options,
                   const LatencyOptions& options);
void bench_throughput(const EngineOptions& engine_options, const BenchOptions& bench_options,
                      const ThroughputOptions& options);

}  // namespace octavo
