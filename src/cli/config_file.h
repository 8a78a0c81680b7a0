#pragma once

#include <functional>
#include <span>
#include <string>

#include "options/option.h"

namespace octavo {

// Sets the options that a YAML file names, but for those that are given elsewhere. Throws
// InvalidArgument, or LoadError if the file cannot be read.
void apply_config_file(const std::string& path, std::span<const Option> options,
                       const std::function<bool(const Option&)>& is_given);

}  // namespace octavo
