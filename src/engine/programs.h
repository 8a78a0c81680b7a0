// From the options to what one rank runs: its share of the model, an encoder of images and a draft model.

#pragma once

#include <functional>
#include <memory>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "program/builder.h"
#include "step/place.h"
#include "worker/models.h"

namespace octavo {

// Without a checkpoint, the weights are made up.
Program build_program(const Config& config, const Checkpoint* checkpoint, const BuildOptions& options);

// Changes the whole model's program, in place of what --sparse-prefill would do.
using ProgramEdit = std::function<void(Program&)>;

// Throws InvalidArgument or LoadError.
Programs build_programs(const EngineOptions& options, const Config& config, std::unique_ptr<Checkpoint> checkpoint,
                        const Place& place, const OctavoDeviceInfo& device, const ProgramEdit& edit);

}  // namespace octavo
