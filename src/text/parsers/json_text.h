// JSON as text, without a document.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/parsers/scanner.h"

namespace octavo::parsers {

// Integers are numbers.
enum JsonType : uint8_t { kNull = 1, kBoolean = 2, kNumber = 4, kString = 8, kArray = 16, kObject = 32 };

JsonType type_of(const Json& value);

// Nullopt unless it is valid, and no deeper than kMaxJsonDepth.
std::optional<JsonType> json_type_of(std::string_view json);

// Nullopt unless it is a valid string.
std::optional<std::string> decode_json_string(std::string_view json);

// As it is written between a string's quotes.
void append_escaped(std::string& json, char byte);
std::string json_string(std::string_view text);

// Finds the end of a value by its quotes and brackets alone, and is then ready for another.
class JsonSkimmer {
 public:
  // Appends what it reads to `json`, and returns whether that completes the value. It fails at a
  // '<' outside a string, where a model has left the value unclosed and gone on to a tag.
  bool read(Scanner& in, std::string& json);

 private:
  size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace octavo::parsers
