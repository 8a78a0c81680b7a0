#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/regex.h"

namespace octavo::grammar {
namespace {

constexpr size_t kMaxSteps = 1'000'000;
constexpr size_t kMaxCases = 1024;
constexpr size_t kMaxTrail = 64;  // References and combinators around one value.
constexpr int kMaxDiscriminatorDepth = 2;

using Named = std::pair<std::string_view, uint8_t>;

constexpr auto kTypeNames = std::to_array<Named>({{"null", kNull},
                                                  {"boolean", kBoolean},
                                                  {"integer", kInteger},
                                                  {"number", kNumber},
                                                  {"string", kString},
                                                  {"array", kArray},
                                                  {"object", kObject}});

// The keywords that assert something, and the types that their values may have: none if they cannot be
// enforced. Any other is an annotation.
constexpr uint8_t kSchema = kObject | kBoolean;
constexpr auto kKeywords = std::to_array<Named>({
    {"$ref", kString},
    {"allOf", kArray},
    {"anyOf", kArray},
    {"oneOf", kArray},
    {"not", kSchema},
    {"type", kString | kArray},
    {"enum", kArray},
    {"minimum", kNumber},
    {"maximum", kNumber},
    {"exclusiveMinimum", kNumber | kBoolean},
    {"exclusiveMaximum", kNumber | kBoolean},
    {"multipleOf", kNumber},
    {"minLength", kInteger},
    {"maxLength", kInteger},
    {"pattern", kString},
    {"format", kString},
    {"items", kSchema | kArray},
    {"prefixItems", kArray},
    {"additionalItems", kSchema},
    {"minItems", kInteger},
    {"maxItems", kInteger},
    {"uniqueItems", kBoolean},
    {"properties", kObject},
    {"patternProperties", kObject},
    {"additionalProperties", kSchema},
    {"propertyNames", kSchema},
    {"required", kArray},
    {"minProperties", kInteger},
    {"maxProperties", kInteger},
    {"$dynamicRef", 0},
    {"$recursiveRef", 0},
    {"contains", 0},
    {"dependencies", 0},
    {"dependentRequired", 0},
    {"dependentSchemas", 0},
    {"if", 0},
    {"unevaluatedItems", 0},
    {"unevaluatedProperties", 0},
});

// Zero if it is malformed.
uint8_t types_named(const Json& names) {
  if (names.is_string()) {
    const auto* found = std::ranges::find(kTypeNames, names.get_ref<const std::string&>(), &Named::first);
    return found == kTypeNames.end() ? 0 : found->second;
  }
  uint8_t types = 0;
  for (const Json& name : names) {
    if (!name.is_string() || types_named(name) == 0) return 0;
    types |= types_named(name);
  }
  return types;
}

// The library compares objects in order, and large integers as doubles.
bool equal(const Json& a, const Json& b) {
  if (a.is_number() && b.is_number()) return a.get<long double>() == b.get<long double>();
  if (a.type() != b.type() || a.size() != b.size()) return false;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), equal);
  if (!a.is_object()) return a == b;
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    return b.contains(member.first) && equal(member.second, b[member.first]);
  });
}

bool has_value(const Schemas& values, const Json& value) {
  return std::ranges::any_of(values, [&](const Json* other) { return equal(value, *other); });
}

template <typename Item>
bool has(const std::vector<Item>& items, const Item& item) {
  return std::ranges::find(items, item) != items.end();
}

std::optional<Keyword> keyword_of(const Json* schema, std::string_view name) {
  const auto found = schema->find(name);
  return found == schema->end() ? std::nullopt : std::optional<Keyword>({schema, name, &*found});
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 2] + 1, byte, 16);
      i += 2;
    }
    decoded += char(byte);
  }
  return decoded;
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  if (value.is_structured()) return value.is_object() ? kObject : kArray;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

std::vector<Keyword> Case::find(std::string_view name) const {
  std::vector<Keyword> found;
  for (const Json* schema : schemas) {
    if (const std::optional<Keyword> keyword = keyword_of(schema, name)) found.push_back(*keyword);
  }
  return found;
}

uint8_t Case::types() const {
  uint8_t types = kAnyType;
  for (const Keyword& keyword : find("type")) types &= types_named(*keyword.value);
  return types;
}

std::optional<std::vector<const Json*>> Case::values() const {
  std::optional<Schemas> values;
  const auto keep = [&](Schemas allowed) {
    if (values) std::erase_if(allowed, [&](const Json* value) { return !has_value(*values, *value); });
    values = std::move(allowed);
  };
  for (const Keyword& keyword : find("const")) keep({keyword.value});
  for (const Keyword& keyword : find("enum")) {
    Schemas allowed;
    for (const Json& value : *keyword.value) allowed.push_back(&value);
    keep(std::move(allowed));
  }
  if (values) std::erase_if(*values, [types = types()](const Json* value) { return (type_of(*value) & types) == 0; });
  return values;
}

std::optional<std::vector<std::string>> Case::listed_properties() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Keyword& keyword : find("properties")) {
    for (const auto& [name, schema] : keyword.value->get_ref<const Json::object_t&>()) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  for (const std::string& name : required_properties()) {
    if (seen.insert(name).second) names.push_back(name);
  }
  const bool invites_others = !find("additionalProperties").empty() || !find("patternProperties").empty();
  if (names.empty() && (invites_others || find("properties").empty())) return std::nullopt;
  return names;
}

std::vector<std::string> Case::required_properties() const {
  std::vector<std::string> names;
  for (const Keyword& keyword : find("required")) {
    for (const Json& name : *keyword.value) names.push_back(name.get<std::string>());
  }
  return names;
}

SchemaReader::SchemaReader(const Json& root) : root_(root) { index(root); }

void SchemaReader::index(const Json& json) {
  if (!json.is_structured()) return;
  for (const auto& member : json.items()) {
    places_[&member.value()] = {&json, member.key()};
    index(member.value());
  }
}

std::string SchemaReader::path_of(const Json* json) const {
  if (json == &root_) return "#";
  const Place& place = places_.at(json);
  return format("{}/{:.60}", path_of(place.parent), place.key);
}

void SchemaReader::refuse(const Keyword& keyword, std::string_view reason) const {
  throw Error("{} at {} is {}: {}", keyword.name, path_of(keyword.schema), excerpt(*keyword.value), reason);
}

void SchemaReader::spend(size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) throw Error("it is too large, or its branches make too many combinations");
}

void SchemaReader::check(const Json& schema) const {
  if (!schema.is_object()) throw Error("{} is {}, which is not a schema", path_of(&schema), excerpt(schema));
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    const auto* known = std::ranges::find(kKeywords, name, &Named::first);
    if (known == kKeywords.end()) continue;
    const Keyword keyword{&schema, name, &value};
    if (known->second == 0) refuse(keyword, "that keyword cannot be enforced");
    if ((type_of(value) & known->second) == 0) refuse(keyword, "it has the wrong type");
    if (known->second == kInteger && value.get<double>() < 0) refuse(keyword, "it must not be negative");
    if (name == "type" && types_named(value) == 0) refuse(keyword, "there is no such type");
    if (name == "required" && !std::ranges::all_of(value, &Json::is_string)) refuse(keyword, "it must list names");
    if (value.empty() && (name == "enum" || name.ends_with("Of"))) refuse(keyword, "it must not be empty");
    if (name == "not" && !value.is_boolean() && !value.empty()) refuse(keyword, "that keyword cannot be enforced");
  }
}

const Json* SchemaReader::resolve(const Keyword& reference) const {
  for (const Json* around = reference.schema; around != &root_; around = places_.at(around).parent) {
    if (around->contains("$id") && (*around)["$id"].is_string()) refuse(reference, "it lies under an $id of its own");
  }
  const auto& target = reference.value->get_ref<const std::string&>();
  try {
    if (target.starts_with('#')) return &root_.at(Json::json_pointer(percent_decoded(target.substr(1))));
  } catch (const Json::exception&) {
    refuse(reference, "it is no pointer to a part of this schema");
  }
  refuse(reference, "only pointers into this schema are supported");
}

// Narrows the cases to those that also satisfy the schema.
void SchemaReader::expand(const Json* schema, std::vector<Case>& cases, Schemas& trail) {
  if (schema->is_boolean()) {
    if (!schema->get<bool>()) cases.clear();
    return;
  }
  check(*schema);
  if (has(trail, schema)) throw Error("$ref leads back to {} without end", path_of(schema));
  if (trail.size() == kMaxTrail) throw Error("references and combinators are nested too deep at {}", path_of(schema));
  spend(schema->size() + 1);
  if (schema->contains("not") && (*schema)["not"] != false) cases.clear();
  for (Case& each : cases) {
    spend(each.schemas.size());
    if (!has(each.schemas, schema)) each.schemas.push_back(schema);
  }
  trail.push_back(schema);
  if (const auto reference = keyword_of(schema, "$ref")) expand(resolve(*reference), cases, trail);
  if (const auto all = keyword_of(schema, "allOf")) {
    for (const Json& part : *all->value) expand(&part, cases, trail);
  }
  for (const std::string_view name : {"anyOf", "oneOf"}) {
    if (const auto keyword = keyword_of(schema, name)) branch(*keyword, cases, trail);
  }
  trail.pop_back();
}

void SchemaReader::branch(const Keyword& keyword, std::vector<Case>& cases, Schemas& trail) {
  const std::vector<Case> before = std::exchange(cases, {});
  for (const Json& taken : *keyword.value) {
    std::vector<Case> narrowed = before;
    expand(&taken, narrowed, trail);
    spend(before.size());
    for (Case& each : narrowed) {
      if (keyword.name == "oneOf") {
        for (const Json& other : *keyword.value) {
          if (&other != &taken) each.rivals.push_back({keyword.schema, keyword.name, &other});
        }
      }
      spend(each.rivals.size());
      cases.push_back(std::move(each));
    }
    if (cases.size() > kMaxCases) refuse(keyword, format("it makes more than {} combinations", kMaxCases));
  }
}

std::vector<Case> SchemaReader::expand_all(const Schemas& schemas) {
  std::vector<Case> cases(1);
  Schemas trail;
  for (const Json* schema : schemas) expand(schema, cases, trail);
  return cases;
}

std::vector<Case> SchemaReader::cases_of(const Schemas& schemas) {
  std::vector<Case> cases = expand_all(schemas);
  for (const Case& each : cases) {
    for (const Keyword& rival : each.rivals) {
      if (excludes(each, {rival.value}, 0)) continue;
      refuse({rival.schema, rival.name, &(*rival.schema)["oneOf"]},
             "its branches must differ in type, in constants or in a required property; or use anyOf");
    }
  }
  return cases;
}

Schemas SchemaReader::of_property(const Case& of, const std::string& name) {
  Schemas schemas;
  for (const Json* schema : of.schemas) {
    const size_t before = schemas.size();
    if (const auto listed = keyword_of(schema, "properties")) {
      spend(listed->value->size() / 64);
      if (const auto found = listed->value->find(name); found != listed->value->end()) schemas.push_back(&*found);
    }
    if (const auto patterns = keyword_of(schema, "patternProperties")) {
      for (const auto& [pattern, value] : patterns->value->get_ref<const Json::object_t&>()) {
        spend(pattern.size() * (name.size() + 1));
        try {
          if (std::ranges::any_of(name, [](uint8_t c) { return c < ' ' || c > '~'; })) {
            throw Error("dialects differ on whether it matches {}", excerpt(name));
          }
          if (matches(parse_regex(pattern, Margins::kAny), name)) schemas.push_back(&value);
        } catch (const Error& error) {
          refuse(*patterns, error.what());
        }
      }
    }
    const auto others = keyword_of(schema, "additionalProperties");
    if (others && schemas.size() == before) schemas.push_back(others->value);
  }
  return schemas;
}

bool SchemaReader::excludes(const Case& written, const Schemas& rival, int depth) {
  return std::ranges::all_of(expand_all(rival), [&](const Case& each) { return excludes(written, each, depth); });
}

// Whether it is certain that nothing written for the one case satisfies the other.
bool SchemaReader::excludes(const Case& written, const Case& rival, int depth) {
  if (const auto values = written.values()) {
    const auto allowed = rival.values();
    spend(values->size() * (allowed ? allowed->size() + 1 : 1));
    return std::ranges::none_of(*values, [&](const Json* value) {
      return allowed ? has_value(*allowed, *value) : (type_of(*value) & rival.types()) != 0;
    });
  }
  uint8_t common = written.types() & rival.types();
  if (const auto allowed = rival.values()) {
    uint8_t present = 0;
    for (const Json* value : *allowed) present |= type_of(*value);
    common &= present;
  }
  // A case that lists properties and names no type is written as an object.
  const auto listed = written.listed_properties();
  if (listed && written.find("type").empty()) common &= kObject;
  if (common != kObject || !listed) return common == 0;
  spend(listed->size() * (rival.required_properties().size() + 1) / 8);
  if (!std::ranges::all_of(rival.required_properties(), [&](const auto& name) { return has(*listed, name); })) {
    return true;
  }
  return depth < kMaxDiscriminatorDepth &&
         std::ranges::any_of(
             written.required_properties(),
             [&](const auto& name) {
               return std::ranges::all_of(expand_all(of_property(written, name)), [&](const Case& value) {
                 return excludes(value, of_property(rival, name), depth + 1);
               });
             });
}

}  // namespace octavo::grammar
