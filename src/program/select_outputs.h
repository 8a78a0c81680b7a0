#pragma once

#include "program/program.h"

namespace octavo {

// Narrows a program over token rows to the rows that need logits, from the last op that looks
// beyond its own row. A prompt thus skips most of its last layer.
void select_outputs(Program& program);

}  // namespace octavo
