#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace octavo::jinja {

// Taller trees are refused, so that code may recurse over one.
inline constexpr int kMaxTreeHeight = 200;

// Throws TemplateError, with the line.
SyntaxTree parse(std::string_view source);

}  // namespace octavo::jinja
