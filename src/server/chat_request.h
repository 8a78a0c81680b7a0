#pragma once

#include <optional>

#include "engine/request.h"
#include "server/field.h"
#include "server/model.h"
#include "text/parsers/reply_parser.h"

namespace octavo::server {

// What a conversation asks of the engine, and how to read the reply, whatever the protocol.
struct Chat {
  Request request;
  parsers::ReplySyntax syntax;
};

// From a body of the chat route, but for its logprobs. `content` is a constraint that another
// protocol gave. Throws InvalidArgument.
Chat read_chat(const Call& call, std::optional<int> max_tokens, std::optional<StructuredOutputs> content = {});

}  // namespace octavo::server
