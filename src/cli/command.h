#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "options/option.h"

namespace octavo {

// Has either subcommands or something to run.
struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  std::function<void()> run;
  std::vector<Command> subcommands;
  bool takes_operand = true;  // Whether the first option is required, and may be given without its name.
};

// Sets the options that the arguments and their --config file give, and returns the command that
// they choose; or null, having answered --help or --version. Throws InvalidArgument.
const Command* parse_command_line(const Command& root, const std::string& version, std::span<char*> arguments);

}  // namespace octavo
