#pragma once

#include "engine/options.h"

namespace octavo {

// `octavo plan`. After the table, it throws whatever serving would.
void print_plan(const EngineOptions& options);

}  // namespace octavo
