// Settles what EngineOptions leaves open, from the model and the device.

#pragma once

#include <cstdint>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "program/program.h"

namespace octavo {

// What can be told without a model. These all throw InvalidArgument naming the flag.
void check_options(const EngineOptions& options);

DType choose_dtype(const EngineOptions& options, const Config& config, const OctavoDeviceInfo& device);

OctavoLimits choose_limits(const EngineOptions& options, const Program& program, const OctavoDeviceInfo& device);

// The device's memory, around loading the model.
struct MemoryUse {
  uint64_t total = 0;
  uint64_t free_before = 0;
  uint64_t free_after = 0;
  bool is_host = false;
};

struct CacheSize {
  int pages = 0;
  int max_model_len = 0;  // Lower than the model's if the user left it open and it does not fit.
};

CacheSize choose_cache_size(const EngineOptions& options, const OctavoLimits& limits, int groups, uint64_t page_bytes,
                            const MemoryUse& memory);

// See Budget::attention_parity.
double attention_parity(const Program& program);

}  // namespace octavo
