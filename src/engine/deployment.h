// Settles what EngineOptions leaves open, from the model and the device.

#pragma once

#include <cstdint>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "program/builder.h"

namespace octavo {

inline constexpr int kMostTensorRanks = 128;

// What can be told without a model. These all throw InvalidArgument naming the flag.
void check_options(const EngineOptions& options);

// The most images in a prompt.
int read_image_limit(const EngineOptions& options);

BuildOptions choose_build(const EngineOptions& options, const Config& config, Quantization stored,
                          const OctavoDeviceInfo& device);

OctavoLimits choose_limits(const EngineOptions& options, const Program& program, const OctavoDeviceInfo& device);

}  // namespace octavo
