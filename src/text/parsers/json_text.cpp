#include "text/parsers/json_text.h"

#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace octavo::parsers {
namespace {

std::optional<Json> try_parse(std::string_view text) {
  // The library would skip a byte order mark, and take a null byte for the end.
  if (text.starts_with('\xEF') || text.find('\0') != std::string_view::npos) return std::nullopt;
  try {
    return parse_json(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

JsonType type_of(const Json& value) {
  if (value.is_object()) return kObject;
  if (value.is_array()) return kArray;
  if (value.is_string()) return kString;
  if (value.is_number()) return kNumber;
  return value.is_boolean() ? kBoolean : kNull;
}

std::optional<JsonType> json_type_of(std::string_view json) {
  const std::optional<Json> value = try_parse(json);
  return value ? std::optional(type_of(*value)) : std::nullopt;
}

std::optional<std::string> decode_json_string(std::string_view json) {
  const std::optional<Json> value = try_parse(json);
  return value && value->is_string() ? std::optional(value->get<std::string>()) : std::nullopt;
}

void append_escaped(std::string& json, char byte) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  if (const size_t index = kEscaped.find(byte); index != std::string_view::npos) {
    json += {'\\', R"("\bfnrt)"[index]};
  } else if (static_cast<uint8_t>(byte) < ' ') {
    json += format("\\u{:04x}", int{byte});
  } else {
    json += byte;
  }
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char byte : text) append_escaped(json, byte);
  return json + '"';
}

bool JsonSkimmer::read(Scanner& in, std::string& json) {
  while (in.has_byte()) {
    const char byte = in.peek();
    if (!in_string_ && byte == '<') return false;
    if (!in_string_ && depth_ == 0 && (byte == ',' || byte == '}' || byte == ']' || is_space(byte))) return true;
    json += in.next();
    if (std::exchange(escaped_, false)) continue;
    if (byte == '"') {
      in_string_ = !in_string_;
      if (!in_string_ && depth_ == 0) return true;
    } else if (in_string_) {
      escaped_ = byte == '\\';
    } else if (byte == '{' || byte == '[') {
      ++depth_;
    } else if ((byte == '}' || byte == ']') && --depth_ == 0) {
      return true;
    }
  }
  return false;
}

}  // namespace octavo::parsers
