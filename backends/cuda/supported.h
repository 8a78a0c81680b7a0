#pragma once

#include <octavo/backend.h>

namespace octavo::cuda {

// Throws OCTAVO_UNSUPPORTED, naming the first thing that the kernels cannot run. Attention checks its own shapes.
void require_supported(const OctavoProgram& program);

}  // namespace octavo::cuda
