#pragma once

#include <vector>

#include "server/field.h"
#include "server/model.h"

namespace octavo::server {

// The prompt for a body with OpenAI's `messages` and vLLM's options for templates. Throws
// InvalidArgument.
std::vector<TokenId> conversation_prompt(const ServedModel& model, const Field& body);

}  // namespace octavo::server
