#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/memory_plan.h"
#include "engine/model_info.h"
#include "engine/options.h"
#include "engine/speculator.h"
#include "schedule/scheduler.h"
#include "text/tokenizer/tokenizer.h"
#include "worker/runner.h"

namespace octavo {

struct LoadedModel {
  ModelInfo info;
  std::optional<Tokenizer> tokenizer;
  std::unique_ptr<Runner> runner;  // With its cache allocated.
  SchedulerOptions scheduling;
  std::optional<Speculator> speculator;
};

// What loading would find, from the config alone. It throws as loading does, but not for want of memory.
MemoryPlan plan_model(EngineOptions options);

// Everything between the options and the first step. Throws InvalidArgument, LoadError or DeviceError.
LoadedModel load_model(const EngineOptions& options);

// Some of its parts.

// Of the model, and of its tokenizer.
std::pair<std::filesystem::path, std::filesystem::path> locate_folders(const EngineOptions& options, bool weights);
// Loads the weights, and gives the cache what they leave.
MemoryPlan deploy(const EngineOptions& options, Runner& runner);
SchedulerOptions choose_scheduling(const EngineOptions& options, const MemoryPlan& plan,
                                   const std::vector<Survey>& ranks);

}  // namespace octavo
