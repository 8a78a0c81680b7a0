#include "text/grammar/spec.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/join.h"
#include "base/json.h"

namespace octavo {
namespace {

using grammar::Form;

constexpr auto kKinds =
    std::to_array<std::string_view>({"json", "regex", "choice", "grammar", "json_object", "structural_tag"});

// A value, and where the request has it. Null is absent.
class Value {
 public:
  Value(const Json* json, std::string path)
      : json_(json && !json->is_null() ? json : nullptr), path_(std::move(path)) {}

  explicit operator bool() const { return json_ != nullptr; }

  Value operator[](std::string_view key) const {
    const auto found = require(&Json::is_object, "an object").find(key);
    return {found == json_->end() ? nullptr : &*found, format("{}.{}", path_, key)};
  }
  std::vector<Value> items() const {
    std::vector<Value> items;
    for (const Json& item : require(&Json::is_array, "a list")) {
      items.emplace_back(&item, format("{}[{}]", path_, items.size()));
    }
    return items;
  }
  std::string string() const { return require(&Json::is_string, "a string").get<std::string>(); }
  bool flag() const { return json_ != nullptr && require(&Json::is_boolean, "true or false").get<bool>(); }

  Form source(Form::Kind kind) const { return {.kind = kind, .text = string(), .field = path_}; }
  Form schema() const { return Form::schema(json_ != nullptr ? *json_ : Json(), path_); }
  // From a string, or a list of them.
  std::vector<Form> literals() const {
    if (json_ != nullptr && json_->is_string()) return {Form::literal(string())};
    std::vector<Form> literals;
    for (const Value& item : items()) literals.push_back(Form::literal(item.string()));
    return literals;
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InvalidArgument(grammar::parameter_of(path_), "{} is {}, but {}", path_,
                          json_ != nullptr ? excerpt(*json_) : "missing", reason);
  }

 private:
  const Json& require(bool (Json::*is)() const noexcept, std::string_view expected) const {
    if (json_ == nullptr || !(json_->*is)()) refuse(format("it must be {}", expected));
    return *json_;
  }

  const Json* json_;
  std::string path_;
};

// Clients send JSON as itself, or in a string.
Json unquote(const Json& value, const std::string& field) {
  try {
    return value.is_string() ? parse_json(value.get_ref<const std::string&>()) : value;
  } catch (const Error& error) {
    Value(&value, field).refuse(format("it must hold JSON: {}", error.what()));
  }
}

Form read_format(const Value& format, const std::vector<Form>& ends = {});

Form read_tag(const Value& tag) {
  std::vector<Form> ends = tag["end"].literals();
  Form content = tag["schema"] ? tag["schema"].schema() : read_format(tag["content"], ends);
  return Form::of(Form::kSequence,
                  {Form::literal(tag["begin"].string()), std::move(content), Form::of(Form::kChoice, std::move(ends))});
}

Form read_tags(const Value& tags) {
  Form choice{Form::kChoice};
  for (const Value& tag : tags.items()) choice.parts.push_back(read_tag(tag));
  return choice;
}

// Text up to one of `ends`, which are those of the tag that it is in.
Form read_free_text(const Value& format, std::vector<Form> ends) {
  if (const Value excludes = format["excludes"]) std::ranges::move(excludes.literals(), std::back_inserter(ends));
  return Form::of(Form::kFreeText, std::move(ends));
}

// Free text, in which a trigger can only begin one of the tags.
Form read_triggered(const Value& format, const Value& tag_list, const std::vector<Form>& ends) {
  Form text = read_free_text(format, ends);
  std::ranges::move(format["triggers"].literals(), std::back_inserter(text.parts));
  const Form tags = read_tags(tag_list);
  const bool is_single = format["stop_after_first"].flag();
  const Form more = Form::of(Form::kRepeated, {tags, text});
  if (format["at_least_one"].flag()) return is_single ? tags : Form::of(Form::kSequence, {tags, text, more});
  return Form::of(Form::kSequence, {text, is_single ? Form::of(Form::kOptional, {tags}) : more});
}

Form read_separated(const Value& format) {
  std::vector<Form> parts = {read_tags(format["tags"])};
  if (!format["stop_after_first"].flag()) {
    parts.push_back(Form::of(Form::kRepeated, {Form::literal(format["separator"].string()), parts.front()}));
  }
  return Form::of(format["at_least_one"].flag() ? Form::kSequence : Form::kOptional, std::move(parts));
}

// One of the formats of XGrammar's structural tags.
Form read_format(const Value& format, const std::vector<Form>& ends) {
  const std::string type = format["type"].string();
  if (type == "const_string") return Form::literal(format["value"].string());
  if (type == "regex") return format["pattern"].source(Form::kRegex);
  if (type == "grammar") return format["grammar"].source(Form::kEbnf);
  if (type == "any_text") return read_free_text(format, ends);
  if (type == "tag") return read_tag(format);
  if (type == "triggered_tags") return read_triggered(format, format["tags"], ends);
  if (type == "tags_with_separator") return read_separated(format);
  if (type == "json_schema") {
    if (const Value style = format["style"]; style && style.string() != "json") style.refuse("only json is supported");
    return format["json_schema"].schema();
  }
  if (type != "sequence" && type != "or") format["type"].refuse("that format is not supported");
  Form form{type == "or" ? Form::kChoice : Form::kSequence};
  for (const Value& element : format["elements"].items()) form.parts.push_back(read_format(element, ends));
  return form;
}

// Tags that repeat are copied, so each level of them can double the form.
void check_nesting(const Json& json, const Value& whole, int levels = 0) {
  constexpr int kMaxLevels = 3;
  if (json.contains("tags") && json["tags"].is_array() && ++levels > kMaxLevels) {
    whole.refuse(format("lists of tags may only be nested {} deep", kMaxLevels));
  }
  if (!json.is_structured()) return;
  for (const Json& child : json) check_nesting(child, whole, levels);
}

}  // namespace

Form Form::schema(const Json& schema, const std::string& field) {
  const Json json = unquote(schema, field);
  if (!json.is_object() && !json.is_boolean()) Value(&schema, field).refuse("it must be a JSON Schema");
  return {.kind = kSchema, .text = to_text(json), .field = field};
}

Form read_constraint(std::string_view kind, const Json& value, const std::string& field) {
  const Value given(&value, field);
  if (kind == "json") return given.schema();
  if (kind == "regex") return given.source(Form::kRegex);
  if (kind == "grammar") return given.source(Form::kEbnf);
  if (kind == "json_object") return {.kind = Form::kArguments, .text = "{}", .field = field};
  if (kind == "choice") {
    if (given.items().empty()) given.refuse("there must be something to choose");
    return Form::of(Form::kChoice, given.literals());
  }
  const Json json = unquote(value, field);
  const Value tag(&json, field);
  check_nesting(json, tag);
  Form form = tag["structures"] ? read_triggered(tag, tag["structures"], {}) : read_format(tag["format"]);
  form.is_structural_tag = true;
  return form;
}

void fix_spacing(Form& form) {
  form.fixed_spacing = true;
  for (Form& part : form.parts) fix_spacing(part);
}

bool read_fixed_spacing(const std::string& config) {
  // Every request is served by the one back end, and those that list their properties get no others.
  constexpr auto kKeys = std::to_array<std::string_view>(
      {"disable_any_whitespace", "backend", "disable_fallback", "disable_additional_properties"});
  const std::string field = "--structured-outputs-config";
  const Json json = unquote(config, field);
  const Value given(&json, field);
  const bool is_fixed = given["disable_any_whitespace"].flag();
  for (const auto& member : json.items()) {
    const Value value = given[member.key()];
    if (member.key() == "reasoning_parser") value.refuse("that is set with --reasoning-parser");
    if (std::ranges::count(kKeys, member.key()) == 0) value.refuse(format("it only takes {}", join(kKeys, ", ")));
  }
  return is_fixed;
}

StructuredOutputs read_structured_outputs(const Json& object, const std::string& field) {
  const Value given(&object, field);
  std::optional<Form> form;
  for (const std::string_view kind : kKinds) {
    if (kind == "json_object" ? !given[kind].flag() : !given[kind]) continue;
    if (form) given[kind].refuse("only one constraint may be given");
    form = read_constraint(kind, object[kind], format("{}.{}", field, kind));
  }
  if (!form) given.refuse(format("it must have one of {}", join(kKinds, ", ")));
  if (given["whitespace_pattern"]) given["whitespace_pattern"].refuse("only disable_any_whitespace is supported");
  // What this asks for always holds: an object that lists its properties gets no others.
  given["disable_additional_properties"].flag();
  if (given["disable_any_whitespace"].flag()) fix_spacing(*form);
  return {std::move(*form), field};
}

}  // namespace octavo
