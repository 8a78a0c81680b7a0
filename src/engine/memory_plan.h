// How a device's memory is shared between a model and its cache, and what then fits.

#pragma once

#include <octavo/backend.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/error.h"
#include "engine/options.h"
#include "worker/runner.h"

namespace octavo {

struct MemoryPlan {
  OctavoDeviceInfo device;  // Before loading.
  OctavoLimits limits;
  OctavoFootprint footprint;
  CacheSpec cache;
  int longest_context = 0;  // That the cache can hold, up to limits.positions.
  // If the model cannot be served: why, and which flag to change.
  std::optional<InvalidArgument> refusal;

  // In sequences of the longest context, of which a window keeps only a part.
  int64_t cache_tokens() const;
  void require_fit() const {
    if (refusal) throw InvalidArgument(*refusal);
  }
};

// Gives the cache what the footprint leaves, on the rank where that is least. A context that the
// user left open may be shortened.
MemoryPlan plan_memory(EngineOptions options, std::span<const Survey> ranks);

// A table, for people.
std::string explain(const MemoryPlan& plan);

}  // namespace octavo
