// Embedding tables that try a product harder than random ones. Each function returns the new weight.

#pragma once

#include "conformance/harness/program.h"

namespace octavo::conformance {

// Sizes differ from token to token, and within a token from each 32 columns to the next. Some tokens
// are zeros throughout, and some through whole groups. The largest numbers are near 7.
int add_uneven_table(Program& program, int width);

// Token t is 1 in column t % width and zero elsewhere, so a product gives single elements of its weight.
int add_one_hot_table(Program& program, int width);

// Token t has, by t % 4: all 3, all -3, the two by turns, or the two at random.
int add_extreme_table(Program& program, int width);

}  // namespace octavo::conformance
