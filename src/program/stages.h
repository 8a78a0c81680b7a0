#pragma once

#include "program/program.h"

namespace octavo {

// The layers that look beyond their own row, which is the most stages that there can be.
int count_layers(const Program& program);

// Cuts a whole program into runs of layers, and keeps one. It receives the values that are alive
// where it begins, and sends on those that are where it ends. All stages keep all cache groups, so
// that one scheduler's page tables serve them all.
void keep_stage(Program& program, int stage, int stages);

}  // namespace octavo
