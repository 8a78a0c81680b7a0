// What a request that offers tools needs, whatever its protocol.

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/conversation.h"
#include "server/field.h"
#include "text/parsers/reply_form.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::server {

struct ToolUse {
  parsers::ReplySyntax syntax;
  parsers::ReplyLimits limits;  // With no functions, unless a grammar is to enforce them.
};

// A tool's `name` and `strict`, and the schema of its arguments. Throws InvalidArgument.
void check_function(const Field& function, const Field& schema);

// From `tools`, `tool_choice` and `parallel_tool_calls`. Where the content has a grammar, calls need one
// too. Throws InvalidArgument.
ToolUse read_tool_use(const Field& body, const Conversation& conversation, bool is_content_constrained);

// Those of the markers that are tokens of their own.
std::vector<TokenId> marker_tokens(std::span<const std::string_view> markers, const Tokenizer& tokenizer);

// A random id that the format's templates will take back. It has the prefix if they allow one.
std::string new_call_id(const parsers::ToolFormat& format, std::string_view prefix);

}  // namespace octavo::server
