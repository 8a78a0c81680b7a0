// GPT-2's spelling of bytes as printable characters.

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace octavo::tokenizer {

std::string to_byte_level(std::string_view bytes);

// Nullopt if a character is outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view text);

}  // namespace octavo::tokenizer
