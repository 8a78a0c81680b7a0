#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace octavo {

// Deeper documents are refused, so that code may recurse over a Json.
inline constexpr int kMaxJsonDepth = 256;

// Takes time linear in the text, also for huge objects. A repeated key keeps its first place and
// its last value, as in Python. A byte order mark is skipped. Throws Error.
Json parse_json(std::string_view text);

// Python also writes and reads NaN and Infinity. They become strings here, so that such a field is an
// error only if it is used.
Json parse_python_json(std::string_view text);

// As parse_python_json. Throws LoadError, naming the file.
Json read_json_file(const std::filesystem::path& path);

// Compact. Invalid UTF-8 becomes U+FFFD.
std::string to_text(const Json& json);

// The start of to_text(json), for error messages.
std::string excerpt(const Json& json);

}  // namespace octavo
