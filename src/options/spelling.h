#pragma once

#include <span>
#include <string>
#include <string_view>

#include "options/option.h"

namespace octavo {

// A command line's word as the table has it: --max_model_len=8 is --max-model-len=8, and vLLM's
// -tp is --tensor-parallel-size. What a short flag means may depend on the subcommand.
std::string standard_spelling(std::string argument, std::string_view command = "");

// "; did you mean --NAME?" for the option that an unknown name most resembles, or nothing.
std::string suggestion(std::string_view name, std::span<const Option> options);

}  // namespace octavo
