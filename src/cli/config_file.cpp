#include "cli/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "options/spelling.h"

namespace octavo {
namespace {

// An alias can make a node its own child.
constexpr int kMaxDepth = 16;

Json to_json(const YAML::Node& node, int depth = 0) {
  if (depth > kMaxDepth) throw Error("a value is nested more than {} deep", kMaxDepth);
  if (node.IsNull()) return nullptr;
  if (node.IsScalar()) {
    const bool is_quoted = node.Tag() == "!";
    const Json literal = Json::parse(node.Scalar(), nullptr, /*allow_exceptions=*/false);
    return !is_quoted && (literal.is_number() || literal.is_boolean()) ? literal : Json(node.Scalar());
  }
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& entry : node) {
    if (node.IsMap()) {
      json[entry.first.Scalar()] = to_json(entry.second, depth + 1);
    } else {
      json.push_back(to_json(entry, depth + 1));
    }
  }
  return json;
}

// As it would be written on the command line, where a list or a mapping is JSON.
std::string text_of(const YAML::Node& node) { return node.IsScalar() ? node.Scalar() : to_text(to_json(node)); }

void set(const Option& option, const YAML::Node& value, bool negated) {
  if (bool on = false; option.arity() == Arity::kSwitch && YAML::convert<bool>::decode(value, on)) {
    return option.set(on != negated ? "true" : "false");
  }
  if (std::holds_alternative<std::vector<std::string>*>(option.target) && !value.IsScalar()) {
    // A blank where the keys should be must not leave the server open.
    if (!value.IsSequence() || value.size() == 0) throw Error("--{} needs a value, or a list of them", option.name);
    for (const YAML::Node& item : value) option.set(item.IsMap() ? text_of(item) : item.Scalar());
  } else if (value.IsSequence() && std::holds_alternative<std::vector<int>*>(option.target)) {
    const std::string list = text_of(value);
    option.set(list.substr(1, list.size() - 2));
  } else if (!value.IsNull()) {
    option.set(text_of(value));
  }
}

void apply(const YAML::Node& root, std::span<const Option> options,
           const std::function<bool(const Option&)>& is_given) {
  if (!root.IsMap() && !root.IsNull()) throw Error("expected lines such as 'port: 8000'");
  for (const auto& entry : root) {
    std::string name = entry.first.Scalar();
    std::ranges::replace(name, '_', '-');
    const auto option = std::ranges::find_if(options, [&](const Option& known) {
      return name == known.name || (known.arity() == Arity::kSwitch && name == "no-" + known.name);
    });
    if (option == options.end()) throw Error("there is no flag --{}{}", name, suggestion(name, options));
    if (!is_given(*option)) set(*option, entry.second, name != option->name);
  }
}

}  // namespace

void apply_config_file(const std::string& path, std::span<const Option> options,
                       const std::function<bool(const Option&)>& is_given) {
  const std::string text = read_text_file(path);
  try {
    apply(YAML::Load(text), options, is_given);
  } catch (const YAML::Exception& error) {
    throw InvalidArgument("config", "{}, line {}: {}", path, error.mark.line + 1, error.msg);
  } catch (const Error& error) {
    throw InvalidArgument("config", "{}: {}", path, error.what());
  }
}

}  // namespace octavo
