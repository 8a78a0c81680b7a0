// JSON Schema as a grammar that is sound: it may leave valid instances out, but lets no invalid one in.
// XGrammar's own translation ignores or approximates many keywords, and so is not used.

#pragma once

#include "text/grammar/expression.h"
#include "text/grammar/spec.h"

namespace octavo::grammar {

// For a form of kSchema or kArguments. Throws Error, naming the keyword that is at fault and its place.
Expression add_schema(const Form& form, Rules& rules);

}  // namespace octavo::grammar
