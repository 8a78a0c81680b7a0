#include "embed/settings.h"

#include <algorithm>

#include "options/spelling.h"
#include "options/tables.h"
#include "server/api_error.h"
#include "server/field.h"

namespace octavo::embed {
namespace {

std::vector<Option> table_of(Settings& settings) {
  std::vector<Option> table = options_of(settings.engine);
  for (Option& option : prompt_options_of(settings.prompts)) table.push_back(std::move(option));
  table.push_back({"seed", &settings.seed, "Requests without a seed take theirs from this one, in order of arrival"});
  table.push_back({"served-model-name", Ignored{Arity::kMany}, "nothing is served"});
  table.push_back({"reasoning-parser", Unsupported{Arity::kOne, {"none", ""}}});
  return with_vllm_options(std::move(table));
}

// As on the command line, where an object or a list is one argument of JSON.
std::string as_argument(const server::Field& value) {
  return value.is_string() ? value.as<std::string>() : value.spelling();
}

}  // namespace

Settings read_settings(std::string_view options) {
  Settings settings;
  settings.prompts.trust_request_chat_template = true;
  const std::vector<Option> table = table_of(settings);
  const auto given = server::Field::parse(options);
  for (const auto& [key, value] : given.members()) {
    std::string name(key);
    std::ranges::replace(name, '_', '-');
    const auto option = std::ranges::find(table, name, &Option::name);
    if (option == table.end()) {
      throw server::SchemaError(name, "there is no option {}{}", key, suggestion(name, table));
    }
    if (option->arity() == Arity::kMany && value.is_list()) {
      for (const server::Field& item : value.items()) option->set(as_argument(item));
    } else if (value) {
      option->set(as_argument(value));
    }
  }
  if (settings.engine.model.empty()) throw InvalidArgument("model", "model must name a folder, or a model on the Hub");
  return settings;
}

}  // namespace octavo::embed
