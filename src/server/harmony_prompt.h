// gpt-oss's template has names and demands of its own, which a client's valid request need not meet.

#pragma once

#include "base/json_fwd.h"

namespace octavo::server {

// Reasoning becomes `thinking`. Each call gets a message of its own, followed by its results.
Json harmony_messages(Json messages);

// Each function gets a description, if only an empty one.
Json harmony_tools(Json tools);

}  // namespace octavo::server
