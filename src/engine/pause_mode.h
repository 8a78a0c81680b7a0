#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace octavo {

// What a pause does with the requests that are there: ends them, lets them finish, or stops them where they are.
enum class PauseMode : uint8_t { kAbort, kWait, kKeep };

inline PauseMode parse_pause_mode(std::string_view name) {
  if (name == "abort") return PauseMode::kAbort;
  if (name == "wait") return PauseMode::kWait;
  if (name == "keep") return PauseMode::kKeep;
  throw InvalidArgument("mode", "mode must be abort, wait or keep, not '{:.40}'", name);
}

}  // namespace octavo
