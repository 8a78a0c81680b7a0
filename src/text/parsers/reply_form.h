// Grammars for replies, such that a ReplyParser finds in them just the calls and the content that were asked for.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/grammar/spec.h"
#include "text/parsers/reply_parser.h"

namespace octavo::parsers {

struct Function {
  std::string name;
  grammar::Form arguments;
};

struct ReplyLimits {
  std::optional<grammar::Form> content;  // Unset if any will do.
  std::vector<Function> functions;       // Those that may be called, in Harmony or a format with a JsonSpelling.
  bool must_call = false;
};

// Reasoning comes first, and is free. A reply ends with its calls.
grammar::Form reply_form(const ReplySyntax& syntax, const ReplyLimits& limits);

}  // namespace octavo::parsers
