#pragma once

#include <optional>
#include <vector>

#include "server/field.h"
#include "server/model.h"
#include "text/parsers/formats.h"
#include "text/parsers/harmony.h"

namespace octavo::server {

struct Conversation {
  std::vector<TokenId> prompt;
  // How the model will write its reply.
  const parsers::ToolFormat* tool_format = nullptr;  // Null if that is not known.
  parsers::Thinking thinking = parsers::Thinking::kOver;
  std::optional<parsers::Harmony> harmony;
  std::string text;  // Of the prompt.
};

// Where a part of a message's content has its text. Throws InvalidArgument if it is of another kind.
Field text_of_part(const Field& part);

// OpenAI sends a call's arguments as JSON in a string, but templates expect an object. Throws InvalidArgument.
Json read_arguments(const Field& arguments);

// From a body with OpenAI's `messages` and vLLM's options for templates. Throws InvalidArgument.
Conversation read_conversation(const ServedModel& model, const Field& body);

}  // namespace octavo::server
