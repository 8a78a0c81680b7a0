#pragma once

#include "program/program.h"

namespace octavo {

// Takes a program in which each attention layer is a cache group of its own, and merges the layers
// of one window and shape into groups of about equal size: a page is as large as the largest
// group needs, so a smaller group wastes some of it.
void merge_cache_groups(Program& program);

}  // namespace octavo
