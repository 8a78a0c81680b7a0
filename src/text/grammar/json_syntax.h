// The grammar of JSON's strings, numbers and white space.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/grammar/expression.h"

namespace octavo::grammar {

// Nothing, a space, or a new line and its indentation: never so much that a model gets lost in it.
Expression json_space(Rules& rules);

Expression any_json_string(Rules& rules);
// Those whose value matches a regex. A class that is given by what it lacks gets no escapes.
Expression json_string_of(const Expression& regex);

// A regex for some strings of one of JSON Schema's formats. Nullopt for others, which are annotations.
std::optional<std::string_view> regex_of_format(std::string_view name, bool has_max_length = false);
// For the patterns with lookaheads that pydantic and zod emit, a stricter one without. Others stay as they are.
std::string_view without_lookaheads(std::string_view pattern);

// They hold every int64_t and double exactly.
struct NumberBounds {
  struct Bound {
    long double value;
    bool is_exclusive;
  };

  bool admit(long double value) const;

  std::optional<Bound> low;
  std::optional<Bound> high;
  bool is_integer = false;
  int64_t step = 1;  // Integers are multiples of it.
};

// With a bound there is no exponent. Throws Error if the step cannot be enforced.
Expression json_number(const NumberBounds& bounds, Rules& rules);

}  // namespace octavo::grammar
