#pragma once

#include "base/export.h"

namespace octavo {

// The whole of the `octavo` command. Returns its exit status.
OCTAVO_PRIVATE_EXPORT int run_program(int argc, char** argv);

}  // namespace octavo
