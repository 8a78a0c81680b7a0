// What an output must look like, as plain data. docs/structured-output.md has the meanings.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace octavo {
namespace grammar {

// A set of texts.
struct Form {
  enum Kind : uint8_t {
    kLiteral,
    kSchema,     // JSON that is valid under the JSON Schema in `text`.
    kArguments,  // The same, and an object.
    kRegex,
    kEbnf,
    kFreeText,  // Any text that contains none of the parts, which are literals.
    kSequence,
    kChoice,
    kOptional,  // The sequence of the parts, or nothing.
    kRepeated,  // That sequence any number of times, or nothing.
  };

  Kind kind = kLiteral;
  std::string text;
  std::vector<Form> parts;
  std::string field;               // Where the request has `text`, for errors.
  bool fixed_spacing = false;      // Of JSON: one line, with a space after each comma and colon.
  bool is_structural_tag = false;  // Then it spells out whatever calls it allows.

  static Form literal(std::string text) { return {kLiteral, std::move(text)}; }
  static Form of(Kind kind, std::vector<Form> parts) { return {kind, "", std::move(parts)}; }
  // From a schema, or a string that holds one. Throws InvalidArgument.
  static Form schema(const Json& schema, const std::string& field);
};

// The top-level name in a path such as "tools[2].function".
inline std::string parameter_of(const std::string& path) { return path.substr(0, path.find_first_of(".[")); }

}  // namespace grammar

// Cheap to copy. Whether the form can be enforced shows only when an engine compiles it.
struct StructuredOutputs {
  StructuredOutputs(grammar::Form given, std::string name)
      : form(std::make_shared<const grammar::Form>(std::move(given))), field(std::move(name)) {}

  std::shared_ptr<const grammar::Form> form;
  std::string field;  // Of the request, for errors.
};

// From vLLM's object: one of json, regex, choice, grammar, json_object and structural_tag, and the
// options. Null members are absent. Throws InvalidArgument, naming `field`.
StructuredOutputs read_structured_outputs(const Json& object, const std::string& field);

// One of those six, from a field of its own. Throws InvalidArgument.
grammar::Form read_constraint(std::string_view kind, const Json& value, const std::string& field);

// Sets fixed_spacing throughout.
void fix_spacing(grammar::Form& form);

// Whether --structured-outputs-config asks for fixed spacing in every request. Throws InvalidArgument.
bool read_fixed_spacing(const std::string& config);

}  // namespace octavo
