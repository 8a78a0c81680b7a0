#pragma once

#include <octavo/backend.h>

#include "common/program.h"

namespace octavo::ascend {

using backend::ops_of;

// Throws a Failure that names the first thing that the back end, or CANN by its documents, cannot do.
void require_support(const OctavoProgram& program);

}  // namespace octavo::ascend
