#include "server/constraints.h"

#include <array>
#include <utility>

#include "base/error.h"

namespace octavo::server {
namespace {

// Each field, and the member of structured_outputs that replaced it.
constexpr auto kOlderFields = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"guided_json", "json"},
    {"guided_regex", "regex"},
    {"guided_choice", "choice"},
    {"guided_grammar", "grammar"},
    {"structural_tag", "structural_tag"},
});

StructuredOutputs read_as(std::string_view kind, const Field& field) {
  return {read_constraint(kind, *field.json(), field.path()), field.path()};
}

}  // namespace

std::optional<StructuredOutputs> read_output_format(const Field& format, const Field& json_schema) {
  if (!format) return std::nullopt;
  const auto type = format["type"].as<std::string>();
  if (type == "text") return std::nullopt;
  if (type == "json_object" || type == "structural_tag") return read_as(type, format);
  if (type != "json_schema") format["type"].refuse("it must be text, json_object, json_schema or structural_tag");
  const Field schema = json_schema["schema"];
  if (!schema) schema.refuse_type("a JSON Schema");
  return read_as("json", schema);
}

std::optional<StructuredOutputs> read_structured_outputs(const Field& body) {
  const Field format = body["response_format"];
  std::optional<StructuredOutputs> outputs = read_output_format(format, format["json_schema"]);
  if (const Field given = body["structured_outputs"]) {
    add_constraint(outputs, octavo::read_structured_outputs(*given.json(), given.path()));
  }
  for (const auto& [name, kind] : kOlderFields) {
    if (const Field given = body[name]) add_constraint(outputs, read_as(kind, given));
  }
  return outputs;
}

void add_constraint(std::optional<StructuredOutputs>& target, std::optional<StructuredOutputs> found) {
  if (!found) return;
  if (target) {
    throw InvalidArgument(grammar::parameter_of(found->field), "{} and {} both constrain the output: give only one",
                          target->field, found->field);
  }
  target = std::move(found);
}

}  // namespace octavo::server
