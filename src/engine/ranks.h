// From the options to what runs the steps: a worker here, or one in each rank's process.

#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "worker/runner.h"

namespace octavo {

Config read_config(const EngineOptions& options, const std::filesystem::path& folder);

// These two throw InvalidArgument for a layout that cannot divide the model, with those that can.

// Of the first rank of each stage, which needs the most, from the config alone.
std::vector<Survey> survey_stages(const EngineOptions& options, const Config& config);
// It has read no weight yet.
std::unique_ptr<Runner> start_runner(const EngineOptions& options, const Config& config,
                                     const std::filesystem::path& folder);

// The whole life of a process that `start_runner` has spawned.
[[noreturn]] void run_child_rank();

}  // namespace octavo
