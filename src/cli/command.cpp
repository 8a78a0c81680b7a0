#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/error.h"
#include "base/join.h"
#include "cli/config_file.h"
#include "options/spelling.h"

namespace octavo {
namespace {

CLI::Option* declare(CLI::App& app, const Option& option, bool positional) {
  if (option.arity() == Arity::kSwitch) {
    const auto set = [&option](int64_t count) { option.set(count > 0 ? "true" : "false"); };
    const std::string help = option.help + (option.value() == "true" ? " (on by default)" : "");
    return app.add_flag_function(format("--{0},!--no-{0}", option.name), set, help)->take_last();
  }
  const auto set = [&option](const CLI::results_t& texts) {
    // An ignored list is logged once. CLI11 takes a lone {} for an empty list, and puts a mark after it.
    const bool is_lone = !option.has_effect() || texts == CLI::results_t{"{}", "%%"};
    for (const std::string& text : std::span(texts).first(is_lone ? 1 : texts.size())) option.set(text);
    return true;
  };
  const std::string names = (positional ? option.name + ",--" : "--") + option.name;
  CLI::Option* declared = app.add_option(names, set, option.help);
  declared->type_name(std::string(option.type_name()))->default_str(option.value());
  if (option.arity() == Arity::kOne) return declared->take_last();
  return declared->expected(1, -1)->allow_extra_args()->take_all();
}

// Once the arguments have been read, sees to what they left over and what they left out.
void complete(const CLI::App& app, const Command& command) {
  const std::vector<std::string> extras = app.remaining();
  for (const std::string& extra : extras) {
    if (!extra.starts_with("--")) continue;
    const std::string name = extra.substr(2, extra.find('=') - 2);
    throw InvalidArgument(name, "there is no flag --{}{}", name, suggestion(name, command.options));
  }
  if (!extras.empty()) throw InvalidArgument("", "the argument '{}' was not expected", extras.front());

  if (const CLI::Option* config = app.get_option("--config"); !config->empty()) {
    apply_config_file(config->as<std::string>(), command.options,
                      [&](const Option& option) { return app.count("--" + option.name) > 0; });
  }
  if (!command.takes_operand) return;
  if (const Option& operand = command.options.front(); operand.value().empty()) {
    throw InvalidArgument(operand.name, "{} needs a {}", command.name, operand.name);
  }
}

void declare(CLI::App& app, const Command& command, const Command*& chosen) {
  for (const Option& option : command.options) {
    CLI::Option* declared = declare(app, option, command.takes_operand && &option == &command.options.front());
    if (!option.has_effect()) declared->group("");  // Hides it from --help.
  }
  for (const Command& subcommand : command.subcommands) {
    declare(*app.add_subcommand(subcommand.name, subcommand.help), subcommand, chosen);
  }
  if (command.run) {
    app.add_option("--config", "A YAML file of flags, which those given here override")->type_name("FILE")->take_last();
    app.allow_extras()->callback([&] {
      complete(app, command);
      chosen = &command;
    });
  } else {
    app.require_subcommand(0, 1);
    app.callback([&] {
      if (chosen != nullptr || !app.remaining().empty()) return;
      const std::string names = join(command.subcommands, ", ", &Command::name);
      throw InvalidArgument("", "{} needs a subcommand: {}", command.name, names);
    });
  }
}

}  // namespace

const Command* parse_command_line(const Command& root, const std::string& version, std::span<char*> arguments) {
  CLI::App app(root.help, root.name);
  app.set_version_flag("-v,--version", version);
  const Command* chosen = nullptr;
  declare(app, root, chosen);

  std::vector<std::string> last_first;
  std::transform(arguments.rbegin(), arguments.rend(), std::back_inserter(last_first),
                 [&](const char* argument) { return standard_spelling(argument, arguments.front()); });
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
