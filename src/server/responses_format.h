// The replies of OpenAI's Responses API.

#pragma once

#include <memory>

#include "server/chat_request.h"
#include "server/job.h"

namespace octavo::server {

std::unique_ptr<Format> responses_format(const ServedModel& model, const Field& body, const SamplingParams& params,
                                         parsers::ReplySyntax syntax);

}  // namespace octavo::server
