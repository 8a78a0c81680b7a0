// What the back end asks of a program before it takes any memory.

#pragma once

#include <octavo/backend.h>

#include <vector>

#include "common/program.h"

namespace octavo::cpu {

using backend::ops_of;
using backend::vocabulary_of;

// An op reads `weight` as a stack of `count` matrices.
struct MatrixUse {
  int weight, count;
  unsigned packings = 0;  // Bit `1 << p` is set for each packing that it takes besides the plain one.
};

// In the order of the ops.
std::vector<MatrixUse> matrix_uses(const OctavoProgram& program);

// Throws a failure that names what the back end lacks.
void require_support(const OctavoProgram& program);

}  // namespace octavo::cpu
