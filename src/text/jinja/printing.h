// Values as text, exactly as Python writes them.

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/objects.h"

namespace octavo::jinja {

// Python's str, as a string Value.
Value to_str(Heap& heap, const Value& value);
Value to_repr(Heap& heap, const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

// json.dumps.
Value to_json(Heap& heap, const Value& value, const JsonStyle& style);

// The % operator, with the conversions s, r, d, i, x and f.
Value format_percent(Heap& heap, std::string_view pattern, const Value& values);

// str.format, without format specifications.
Value format_braces(Heap& heap, std::string_view pattern, const Arguments& arguments);

}  // namespace octavo::jinja
