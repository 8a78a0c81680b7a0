#include "cli/dump.h"

#include "server/json_writer.h"

namespace octavo {
namespace {

void write_option(server::JsonWriter& json, const Option& option) {
  const auto* unsupported = std::get_if<Unsupported>(&option.target);
  const char* kind = unsupported != nullptr ? "unsupported" : "ignored";
  json.begin_object().field("name", option.name).field("kind", option.has_effect() ? "setting" : kind);
  json.field("is_switch", option.arity() == Arity::kSwitch).field("default", option.value()).field("help", option.help);
  json.key("neutral").begin_array();
  if (unsupported != nullptr) {
    for (const std::string& value : unsupported->neutral) json.value(value);
  }
  json.end_array().end_object();
}

void write_command(server::JsonWriter& json, const Command& command, const std::string& path) {
  json.key(path).begin_array();
  for (const Option& option : command.options) write_option(json, option);
  json.end_array();
  for (const Command& subcommand : command.subcommands) write_command(json, subcommand, path + " " + subcommand.name);
}

}  // namespace

std::string dump_options(const Command& root) {
  std::string text;
  server::JsonWriter json(text);
  write_command(json.begin_object(), root, root.name);
  json.end_object();
  return text;
}

}  // namespace octavo
