// The replies of Anthropic's Messages API.

#pragma once

#include <memory>

#include "server/chat_request.h"
#include "server/job.h"

namespace octavo::server {

std::unique_ptr<Format> anthropic_format(const ServedModel& model, const Field& body, parsers::ReplySyntax syntax);

HttpResponse anthropic_error(const ApiError& error);

}  // namespace octavo::server
