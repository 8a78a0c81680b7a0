#pragma once

#include "checkpoint/config.h"
#include "program/builder.h"

namespace octavo {

// Rotary frequencies from a config in the spelling of transformers 4 or 5. Scaling decides how long
// a sequence may be, so this also chooses the builder's context.
Rope read_rope(const Config& config, int head_dim, int default_positions, Builder& builder);

}  // namespace octavo
