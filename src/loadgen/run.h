// `octavo bench serve`: a load generator for any server with OpenAI's API.

#pragma once

#include "loadgen/options.h"

namespace octavo {

// Prints the results on standard output. Throws Error, after them if only some requests failed.
void generate_load(LoadOptions options);

}  // namespace octavo
