#pragma once

#include <string>

#include "text/jinja/objects.h"
#include "text/jinja/syntax.h"

namespace octavo::jinja {

// The text of a template. Throws TemplateError, with the line.
std::string evaluate(const Node& root, const Dict& variables, Heap& heap);

}  // namespace octavo::jinja
