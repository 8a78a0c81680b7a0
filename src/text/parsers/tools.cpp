#include "text/parsers/tools.h"

#include <array>
#include <span>
#include <utility>

#include "base/json.h"
#include "text/parsers/json_text.h"

namespace octavo::parsers {
namespace {

constexpr uint8_t kAnyType = kNull | kBoolean | kNumber | kString | kArray | kObject;
constexpr auto kTypeNames = std::to_array<std::pair<std::string_view, JsonType>>({
    {"null", kNull},
    {"boolean", kBoolean},
    {"integer", kNumber},
    {"number", kNumber},
    {"string", kString},
    {"array", kArray},
    {"object", kObject},
});

// The items of a list, or else the value itself, or nothing if the schema lacks the keyword.
std::span<const Json> values_of(const Json& schema, std::string_view keyword) {
  const auto found = schema.find(keyword);
  if (found == schema.end()) return {};
  if (found->is_array()) return found->get_ref<const Json::array_t&>();
  return {&*found, 1};
}

std::span<const Json::object_t::value_type> members_of(const Json& schema, std::string_view keyword) {
  const auto found = schema.find(keyword);
  if (found == schema.end() || !found->is_object()) return {};
  return found->get_ref<const Json::object_t&>();
}

// Gathers the types that a schema names. It reads each definition once, and so in linear time.
class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) {
    for (const std::string keyword : {"$defs", "definitions"}) {
      for (const auto& [name, schema] : members_of(root, keyword))
        definitions_["#/" + keyword + '/' + name] = {&schema};
    }
  }

  uint8_t find(const Json& schema, int depth = 0) {
    if (depth == kMaxJsonDepth) return 0;
    uint8_t types = 0;
    for (const Json& type : values_of(schema, "type")) {
      for (const auto& [name, named] : kTypeNames) {
        if (type.is_string() && type.get_ref<const std::string&>() == name) types |= named;
      }
    }
    if (types != 0) return types;
    if (const auto value = schema.find("const"); value != schema.end()) return type_of(*value);
    for (const Json& value : values_of(schema, "enum")) types |= type_of(value);
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : values_of(schema, keyword)) types |= find(branch, depth + 1);
    }
    for (const Json& reference : values_of(schema, "$ref")) types |= follow(reference, depth + 1);
    return types;
  }

 private:
  struct Definition {
    const Json* unread = nullptr;
    uint8_t types = 0;
  };

  uint8_t follow(const Json& reference, int depth) {
    const auto found = reference.is_string() ? definitions_.find(reference.get<std::string>()) : definitions_.end();
    if (found == definitions_.end()) return 0;
    Definition& definition = found->second;
    if (const Json* schema = std::exchange(definition.unread, nullptr)) definition.types = find(*schema, depth);
    return definition.types;
  }

  std::map<std::string, Definition> definitions_;
};

}  // namespace

void Tools::add(const std::string& name, const Json* schema) {
  std::map<std::string, uint8_t>& parameters = parameters_[name];
  if (schema == nullptr) return;
  TypeFinder finder(*schema);
  for (const auto& [parameter, property] : members_of(*schema, "properties")) {
    const uint8_t types = finder.find(property);
    parameters[parameter] = types == 0 ? kAnyType : types;
  }
}

uint8_t Tools::types_of(const std::string& name, const std::string& parameter) const {
  const auto tool = parameters_.find(name);
  if (tool == parameters_.end()) return kString;
  const auto found = tool->second.find(parameter);
  return found == tool->second.end() ? uint8_t{kString} : found->second;
}

}  // namespace octavo::parsers
