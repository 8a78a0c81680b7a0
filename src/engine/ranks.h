// From the options to what runs the steps: a worker here, or one in each rank's process.

#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "engine/programs.h"
#include "worker/worker.h"

namespace octavo {

Config read_config(const EngineOptions& options, const std::filesystem::path& folder);

// These two throw InvalidArgument for a layout that cannot divide the model, with those that can.

// Of the first rank of each stage, which needs the most, from the config alone.
std::vector<Survey> survey_stages(const EngineOptions& options, const Config& config);
// It has read no weight yet.
std::unique_ptr<Runner> start_runner(const EngineOptions& options, const Config& config,
                                     const std::filesystem::path& folder);

// A lone rank whose program `edit` changes.
std::unique_ptr<Worker> start_worker(const EngineOptions& options, const Config& config,
                                     const std::filesystem::path& folder, const ProgramEdit& edit);

// The whole life of a process that `start_runner` has spawned.
[[noreturn]] void run_child_rank();

// Whether mpirun or srun has started a process for each rank. Throws InvalidArgument if it has started another number.
bool is_one_of_launched_ranks(const EngineOptions& options);
// The rest of the life of such a process. Only the first runs `command`, which returns the status to
// exit with, and whose engine finds the ranks in `options`.
[[noreturn]] void run_launched_rank(EngineOptions& options, const std::function<int()>& command);

}  // namespace octavo
