// Regular expressions, as expressions without rules whose leaves are all characters.
//
// Where ECMAScript and Python read one differently, as \w beyond ASCII, it matches only what both do.

#pragma once

#include <cstdint>
#include <string_view>

#include "text/grammar/expression.h"

namespace octavo::grammar {

// What may surround a match at an end that has no anchor.
enum class Margins : uint8_t {
  kNone,
  kIfAnchored,  // Anything if there is some anchor, as in "^http". Otherwise a whole match was meant.
  kAny,
};

// Throws Error, naming what is malformed or not supported.
Expression parse_regex(std::string_view pattern, Margins margins);

// Throws Error if that takes too long to tell.
bool matches(const Expression& regex, std::string_view utf8);

// Some of its matches that have `min` to `max` characters: all, if only one repetition varies.
Expression with_length(const Expression& regex, int min, int max);

}  // namespace octavo::grammar
