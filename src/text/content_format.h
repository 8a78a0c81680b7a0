#pragma once

#include "text/jinja/syntax.h"

namespace octavo {

// Whether a chat template has a loop over the content of an item of `messages`, which is how vLLM
// tells that it wants a list of parts. Follows assignments and macros' arguments, by name.
bool loops_over_content(const jinja::Node& root);

}  // namespace octavo
