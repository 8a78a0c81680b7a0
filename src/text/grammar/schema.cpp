#include "text/grammar/schema.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/grammar/json_syntax.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_reader.h"

namespace octavo::grammar {
namespace {

// After each optional property, the keys of all that could come next must be tried.
constexpr int64_t kSkipsPerCost = 4;

struct Counts {
  int min = 0;
  int max = kUnbounded;
};

struct Property {
  Expression member;
  bool is_required;
};

bool has_any(const Case& of, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return !of.find(name).empty(); });
}

// Keywords for one type let any other type pass, but that is never what their author wanted.
uint8_t intended_types(const Case& of) {
  if (has_any(of, {"type"})) return of.types();
  if (of.listed_properties() || has_any(of, {"additionalProperties", "patternProperties"})) return kObject;
  if (has_any(of, {"items", "prefixItems", "minItems", "maxItems"})) return kArray;
  if (has_any(of, {"pattern", "minLength", "maxLength"})) return kString;
  return has_any(of, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) ? kNumber : kAnyType;
}

class SchemaWriter {
 public:
  SchemaWriter(const Json& root, bool fixed_spacing, Rules& rules)
      : reader_(root),
        rules_(rules),
        space_(fixed_spacing ? text("") : json_space(rules)),
        comma_(fixed_spacing ? text(", ") : sequence({text(","), space_})),
        colon_(fixed_spacing ? text(": ") : sequence({text(":"), maybe(text(" "))})) {}

  Expression write(const Json& root, uint8_t types) {
    Expression whole = rule_for({&root}, types);
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& [schemas, allowed] = pending_.front();
      std::vector<Expression> cases;
      for (const Case& each : reader_.cases_of(schemas)) cases.push_back(value(each, allowed));
      rules_.define(known_.at(pending_.front()), choice(std::move(cases)));
    }
    return whole;
  }

 private:
  using Task = std::pair<Schemas, uint8_t>;

  // Rules are written from a queue, so that a schema may refer to itself.
  Expression rule_for(const Schemas& schemas, uint8_t types = kAnyType) {
    Task task{{}, types};
    for (const Json* schema : schemas) {
      const bool says_nothing = *schema == true || (schema->is_object() && schema->empty());
      if (!says_nothing && std::ranges::count(task.first, schema) == 0) task.first.push_back(schema);
    }
    const auto [entry, is_new] = known_.try_emplace(task);
    if (is_new) {
      entry->second = rules_.declare();
      pending_.push_back(std::move(task));
    }
    return entry->second;
  }

  template <typename Read>
  auto blaming(const Keyword& keyword, const Read& read) const {
    try {
      return read();
    } catch (const Error& error) {
      reader_.refuse(keyword, error.what());
    }
  }

  Expression value(const Case& of, uint8_t allowed) {
    std::vector<Expression> ways;
    if (const auto values = of.values()) {
      for (const Json* each : *values) {
        reader_.spend(of.schemas.size());
        if ((type_of(*each) & allowed) != 0 && admits(of, *each)) ways.push_back(constant(*each));
      }
      return choice(std::move(ways));
    }
    const uint8_t types = intended_types(of) & allowed;
    if ((types & kObject) != 0) ways.push_back(object(of));
    if ((types & kArray) != 0) ways.push_back(array(of));
    if ((types & kString) != 0) ways.push_back(string(of));
    if ((types & kNumber) != 0) ways.push_back(number(of, (types & kFraction) == 0));
    if ((types & kBoolean) != 0) ways.insert(ways.end(), {text("true"), text("false")});
    if ((types & kNull) != 0) ways.push_back(text("null"));
    return choice(std::move(ways));
  }

  Expression constant(const Json& value) {
    if (!value.is_structured() || value.empty()) {
      const std::string json = to_text(value);
      reader_.spend(json.size());
      return text(json);
    }
    std::vector<Expression> parts = {text(value.is_array() ? "[" : "{"), space_};
    for (const auto& member : value.items()) {
      if (parts.size() > 2) parts.push_back(comma_);
      if (value.is_object()) parts.insert(parts.end(), {constant(member.key()), colon_});
      parts.push_back(constant(member.value()));
    }
    parts.insert(parts.end(), {space_, text(value.is_array() ? "]" : "}")});
    return sequence(std::move(parts));
  }

  // Whether a value passes the keywords of its type.
  bool admits(const Case& of, const Json& value) {
    if (value.is_number()) return number_bounds(of, false).admit(value.get<long double>());
    if (value.is_structured()) {
      for (const std::string_view name :
           {"properties", "patternProperties", "additionalProperties", "propertyNames", "required", "minProperties",
            "maxProperties", "items", "prefixItems", "minItems", "maxItems", "uniqueItems"}) {
        for (const Keyword& keyword : of.find(name))
          reader_.refuse(keyword, "it cannot be combined with enum or const");
      }
    }
    if (!value.is_string()) return true;
    const auto& string = value.get_ref<const std::string&>();
    const auto length = std::ssize(string) - std::ranges::count_if(string, is_continuation);
    const auto [min, max] = counts(of, "minLength", "maxLength");
    return min <= length && length <= max && std::ranges::all_of(of.find("pattern"), [&](const Keyword& keyword) {
             const Expression regex = pattern(keyword, keyword.value->get<std::string>(), Margins::kAny);
             reader_.spend(string.size());
             return blaming(keyword, [&] { return matches(regex, string); });
           });
  }

  Counts counts(const Case& of, std::string_view min_name, std::string_view max_name) const {
    Counts counts;
    for (const Keyword& keyword : of.find(min_name)) {
      if (keyword.value->get<double>() > kMaxCount) reader_.refuse(keyword, format("it may be {} at most", kMaxCount));
      counts.min = std::max(counts.min, keyword.value->get<int>());
    }
    for (const Keyword& keyword : of.find(max_name)) {
      counts.max = std::min(counts.max, int(std::min<double>(keyword.value->get<double>(), kMaxCount)));
    }
    return counts;
  }

  Expression pattern(const Keyword& keyword, const std::string& source, Margins margins) {
    reader_.spend(source.size());
    return blaming(keyword, [&] { return parse_regex(without_lookaheads(source), margins); });
  }

  Expression string(const Case& of) {
    // A pattern beside a format spells that format out, as zod's do.
    std::optional<Keyword> source;
    for (const Keyword& keyword : of.find(has_any(of, {"pattern"}) ? "pattern" : "format")) {
      if (keyword.name == "format" && !regex_of_format(keyword.value->get<std::string>())) continue;
      if (source && *source->value != *keyword.value) reader_.refuse(keyword, "a string can only have one");
      source = keyword;
    }
    const Counts length = counts(of, "minLength", "maxLength");
    if (!source && length.min == 0 && length.max == kUnbounded) return any_json_string(rules_);
    std::string regex = source ? source->value->get<std::string>() : R"([\x00-\u{10FFFF}]*)";
    if (source && source->name == "format")
      regex = std::string(regex_of_format(regex, length.max != kUnbounded).value_or(""));
    return rules_.shared(format("string {} {} {}", length.min, length.max, regex), [&](const Expression&) {
      const Expression any =
          source ? pattern(*source, regex, Margins::kIfAnchored) : parse_regex(regex, Margins::kNone);
      return json_string_of(with_length(any, length.min, length.max));
    });
  }

  NumberBounds number_bounds(const Case& of, bool is_integer) const {
    NumberBounds bounds{.is_integer = is_integer};
    const auto read = [&](std::string_view inclusive, std::string_view exclusive, int inward,
                          std::optional<NumberBounds::Bound>& bound) {
      for (const std::string_view name : {inclusive, exclusive}) {
        for (const auto& [schema, found, value] : of.find(name)) {
          if (value->is_boolean()) continue;  // Draft 4 has a flag beside the bound.
          const NumberBounds::Bound given{value->get<long double>(),
                                          name == exclusive || schema->value(exclusive, Json()) == true};
          const long double gain = bound ? inward * (given.value - bound->value) : 1;
          if (gain > 0 || (gain == 0 && given.is_exclusive)) bound = given;
        }
      }
    };
    read("minimum", "exclusiveMinimum", 1, bounds.low);
    read("maximum", "exclusiveMaximum", -1, bounds.high);
    for (const Keyword& keyword : of.find("multipleOf")) {
      const auto step = keyword.value->get<double>();
      if (type_of(*keyword.value) != kInteger || step < 1 || step * double(bounds.step) > 1e15) {
        reader_.refuse(keyword, "only a whole number from 1 to 10^15 can be enforced");
      }
      bounds.is_integer = true;
      bounds.step = std::lcm(bounds.step, int64_t(step));
    }
    return bounds;
  }

  Expression number(const Case& of, bool is_integer) {
    const NumberBounds bounds = number_bounds(of, is_integer);
    const auto write = [&] { return json_number(bounds, rules_); };
    for (const std::string_view name : {"multipleOf", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
      if (const std::vector<Keyword> found = of.find(name); !found.empty()) return blaming(found.front(), write);
    }
    return write();
  }

  Expression enclosed(std::string_view brackets, Expression members, bool may_be_empty) const {
    Expression filled = sequence({space_, std::move(members), space_});
    return sequence({text(brackets.substr(0, 1)), may_be_empty ? maybe(std::move(filled)) : std::move(filled),
                     text(brackets.substr(1))});
  }

  // At least one.
  Expression separated(const Expression& item, Counts count) const {
    const int more = count.max == kUnbounded ? kUnbounded : count.max - 1;
    return sequence({item, repeat(sequence({comma_, item}), std::max(count.min - 1, 0), more)});
  }

  // What the item at an index must satisfy. Sets `is_positional` if later ones may differ.
  static Schemas of_item(const Case& of, size_t index, bool& is_positional) {
    Schemas schemas;
    is_positional = false;
    for (const Json* schema : of.schemas) {
      const bool is_draft_7 = schema->contains("items") && (*schema)["items"].is_array();
      const auto first = schema->find(is_draft_7 ? "items" : "prefixItems");
      const auto rest = schema->find(is_draft_7 ? "additionalItems" : "items");
      if (first != schema->end() && index < first->size()) {
        schemas.push_back(&(*first)[index]);
        is_positional = true;
      } else if (rest != schema->end()) {
        schemas.push_back(&*rest);
      }
    }
    return schemas;
  }

  Expression array(const Case& of) {
    const auto [min, max] = counts(of, "minItems", "maxItems");
    for (const Keyword& keyword : of.find("uniqueItems")) {
      if (*keyword.value == true && max > 1) reader_.refuse(keyword, "that keyword cannot be enforced");
    }
    const Expression items = rules_.declare();
    Expression from = items;
    for (int index = 0; index < max; ++index) {
      bool is_positional = false;
      const Expression item = rule_for(of_item(of, index, is_positional));
      if (!is_positional) {
        rules_.define(from, separated(item, {min - index, max == kUnbounded ? max : max - index}));
        break;
      }
      Expression rest = rules_.declare();
      rules_.define(from, sequence({item, repeat(sequence({comma_, rest}), int(index + 1 < min), 1)}));
      from = std::move(rest);
    }
    return enclosed("[]", items, min == 0);
  }

  Expression object(const Case& of) {
    const Counts count = counts(of, "minProperties", "maxProperties");
    const auto names = of.listed_properties();
    if (!names) return enclosed("{}", separated(rules_.add(any_member(of, count)), count), count.min == 0);
    std::vector<Property> properties = listed(of, *names);
    // Optional properties are dropped from the end, or required from the start, until any choice of the rest will do.
    int required = int(std::ranges::count_if(properties, &Property::is_required));
    for (size_t i = properties.size(); i-- > 0 && std::ssize(properties) > count.max;) {
      if (!properties[i].is_required) properties.erase(properties.begin() + ptrdiff_t(i));
    }
    for (Property& property : properties) {
      if (count.min > 1 && required < count.min && !std::exchange(property.is_required, true)) ++required;
    }
    if (required > count.max || std::ssize(properties) < count.min) return choice({});

    Expression first = choice({});  // Of the properties from here on, if none came before.
    Expression later = text("");    // And if one did.
    bool may_end = true;
    int64_t skippable = 0;
    std::ranges::reverse(properties);
    for (const Property& property : properties) {
      may_end = may_end && !property.is_required;
      skippable = property.is_required ? 0 : skippable + 1;
      rules_.spend(skippable / kSkipsPerCost);
      const Expression from_here = sequence({property.member, later});
      first = rules_.add(property.is_required ? from_here : choice({from_here, first}));
      later = may_end ? maybe(sequence({comma_, first})) : sequence({comma_, first});
    }
    return enclosed("{}", first, required == 0 && count.min == 0);
  }

  std::vector<Property> listed(const Case& of, const std::vector<std::string>& names) {
    const std::vector<std::string> required_names = of.required_properties();
    const std::set<std::string> required(required_names.begin(), required_names.end());
    const std::vector<Case> name_cases = reader_.cases_of(of_names(of));
    std::vector<Property> properties;
    for (const std::string& name : names) {
      const Json key = name;
      const bool is_allowed = std::ranges::any_of(name_cases, [&](const Case& each) {
        const auto values = each.values();
        reader_.spend(values ? values->size() : 1);
        if (values && std::ranges::none_of(*values, [&](const Json* value) { return *value == key; })) return false;
        return (intended_types(each) & kString) != 0 && admits(each, key);
      });
      Expression member = sequence({constant(key), colon_, rule_for(reader_.of_property(of, name))});
      properties.push_back({rules_.add(is_allowed ? std::move(member) : choice({})), required.contains(name)});
    }
    return properties;
  }

  static Schemas of_names(const Case& of) {
    Schemas schemas;
    for (const Keyword& keyword : of.find("propertyNames")) schemas.push_back(keyword.value);
    return schemas;
  }

  // Of an object that lists no properties.
  Expression any_member(const Case& of, Counts count) {
    for (const Keyword& keyword : of.find("minProperties")) {
      if (count.min > 1)
        reader_.refuse(keyword, "without listed properties a key could repeat, so it may be 1 at most");
    }
    const std::vector<Keyword> patterns = of.find("patternProperties");
    const Json* owner = patterns.empty() || patterns[0].value->empty() ? nullptr : patterns[0].schema;
    // A key may match any of the patterns, so its value satisfies them all.
    Schemas schemas;
    for (const Keyword& keyword : patterns) {
      for (const Json& schema : *keyword.value) schemas.push_back(&schema);
    }
    for (const Keyword& keyword : of.find("additionalProperties")) {
      if (keyword.schema != owner) schemas.push_back(keyword.value);
    }
    if (owner == nullptr) return sequence({rule_for(of_names(of), kString), colon_, rule_for(schemas)});
    if (has_any(of, {"propertyNames"})) reader_.refuse(patterns[0], "it cannot be combined with propertyNames");
    std::vector<Expression> keys;
    for (const auto& [source, schema] : patterns[0].value->get_ref<const Json::object_t&>()) {
      keys.push_back(json_string_of(pattern(patterns[0], source, Margins::kIfAnchored)));
    }
    return sequence({choice(std::move(keys)), colon_, rule_for(schemas)});
  }

  SchemaReader reader_;
  Rules& rules_;
  Expression space_;
  Expression comma_;
  Expression colon_;
  std::map<Task, Expression> known_;
  std::deque<Task> pending_;
};

}  // namespace

Expression add_schema(const Form& form, Rules& rules) {
  const Json root = parse_json(form.text);
  return SchemaWriter(root, form.fixed_spacing, rules).write(root, form.kind == Form::kArguments ? kObject : kAnyType);
}

}  // namespace octavo::grammar
