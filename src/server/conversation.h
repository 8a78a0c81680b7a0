#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/field.h"
#include "server/model.h"
#include "text/parsers/formats.h"
#include "text/parsers/harmony.h"

namespace octavo::server {

struct Conversation {
  media::Prompt prompt;
  // How the model will write its reply.
  const parsers::ToolFormat* tool_format = nullptr;  // Null if that is not known.
  parsers::Thinking thinking = parsers::Thinking::kOver;
  std::optional<parsers::Harmony> harmony;
  std::string text;  // Of the prompt, with a placeholder for each image.
};

// OpenAI sends a call's arguments as JSON in a string, but templates expect an object. Throws InvalidArgument.
Json read_arguments(const Field& arguments);

// From a body with OpenAI's `messages` and vLLM's options for templates. It fetches their images, and
// so may wait. See ContentReader for `attached`. Throws InvalidArgument.
Conversation read_conversation(const Call& call, std::span<const media::ImageSource> attached = {});

}  // namespace octavo::server
