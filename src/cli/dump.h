#pragma once

#include <string>

#include "cli/command.h"

namespace octavo {

// Every command's options as JSON, from which tools/flag_tables.py writes the manual's tables.
std::string dump_options(const Command& root);

}  // namespace octavo
