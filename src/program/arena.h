#pragma once

#include <cstdint>

#include "program/program.h"

namespace octavo {

uint64_t bytes_of(const OctavoValue& value, const OctavoLimits& limits);

// Gives each value an offset, sharing bytes between values that are never alive together, and
// returns the arena's size.
uint64_t plan_arena(Program& program, const OctavoLimits& limits);

}  // namespace octavo
