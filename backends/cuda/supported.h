#pragma once

#include <octavo/backend.h>

#include "cuda/support/runtime.h"

namespace octavo::cuda {

// Throws OCTAVO_UNSUPPORTED, naming the first thing that the kernels cannot run. Attention checks its own shapes.
void require_supported(const Gpu& gpu, const OctavoProgram& program);

}  // namespace octavo::cuda
