#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/error.h"

namespace octavo {
namespace {

CLI::Option* declare(CLI::App& app, const Option& option, bool positional) {
  if (const auto* flag = std::get_if<bool*>(&option.target)) {
    const std::string names = format("--{0},!--no-{0}", option.name);
    return app.add_flag(names, **flag, option.help + (**flag ? " (on by default)" : ""));
  }
  const auto set = [&option](const CLI::results_t& texts) {
    for (const std::string& text : texts) option.set(text);
    return true;
  };
  const std::string names = (positional ? option.name + ",--" : "--") + option.name;
  CLI::Option* declared = app.add_option(names, set, option.help);
  declared->type_name(std::string(option.type_name()))->default_str(option.value())->required(positional);
  if (!std::holds_alternative<std::vector<std::string>*>(option.target)) return declared->take_last();
  return declared->expected(1, -1)->allow_extra_args()->take_all();
}

void declare(CLI::App& app, const Command& command, const Command*& chosen) {
  for (const Option& option : command.options) {
    declare(app, option, command.takes_operand && &option == &command.options.front());
  }
  for (const Command& subcommand : command.subcommands) {
    declare(*app.add_subcommand(subcommand.name, subcommand.help), subcommand, chosen);
  }
  if (command.run) {
    app.callback([&] { chosen = &command; });
  } else {
    app.require_subcommand(0, 1);
    app.callback([&] {
      if (chosen != nullptr || !app.remaining().empty()) return;
      std::string names;
      for (const Command& subcommand : command.subcommands) names += (names.empty() ? "" : ", ") + subcommand.name;
      throw InvalidArgument("", "{} needs a subcommand: {}", command.name, names);
    });
  }
}

// --max_model_len=8 is --max-model-len=8.
std::string with_dashes(std::string argument) {
  if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  return argument;
}

}  // namespace

const Command* parse_command_line(const Command& root, const std::string& version, std::span<char*> arguments) {
  CLI::App app(root.help, root.name);
  app.set_version_flag("-v,--version", version);
  const Command* chosen = nullptr;
  declare(app, root, chosen);

  std::vector<std::string> last_first;
  std::transform(arguments.rbegin(), arguments.rend(), std::back_inserter(last_first), with_dashes);
  try {
    app.parse(last_first);
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    throw InvalidArgument("", "{}", error.what());
  }
  return chosen;
}

}  // namespace octavo
