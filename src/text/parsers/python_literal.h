// Python's literals as JSON: strings, decimal numbers, lists, tuples, dicts, and the constants of
// both languages. Anything else gives nullopt, as does nesting deeper than 64.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace octavo::parsers {

// Longest first.
inline constexpr std::array<std::string_view, 4> kPythonQuotes = {R"(""")", "'''", "\"", "'"};

std::optional<std::string> python_value_to_json(std::string_view source);

// From keyword arguments such as (a=1, b='x'), an object.
std::optional<std::string> python_arguments_to_json(std::string_view source);

}  // namespace octavo::parsers
