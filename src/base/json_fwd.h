// For headers: base/json.h takes seconds to compile.

#pragma once

#include <nlohmann/json_fwd.hpp>

namespace octavo {

// Objects keep their keys' order, which chat templates and schemas show.
using Json = nlohmann::ordered_json;

}  // namespace octavo
