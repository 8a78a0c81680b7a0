#include "text/tokenizer/decoder.h"

#include <charconv>

#include "text/tokenizer/byte_level.h"

namespace octavo::tokenizer {

TokenText Decoder::text_of(std::string_view name, bool is_first) const {
  std::string text(name);
  if (is_first && dropped_from_first_token) text = dropped_from_first_token->replace_all(text, "");
  for (const auto& [pattern, replacement] : replacements) text = pattern.replace_all(text, replacement);
  if (bytes == Bytes::kByteLevel) return {from_byte_level(text).value_or(text)};
  if (bytes == Bytes::kFallback && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>')) {
    unsigned char byte = 0;
    if (std::from_chars(&text[3], &text[5], byte, 16).ptr == &text[5]) return {{static_cast<char>(byte)}, true};
  }
  return {std::move(text)};
}

void Decoder::strip_start(std::string& text) const {
  if (strips_space && text.starts_with(' ')) text.erase(0, 1);
}

}  // namespace octavo::tokenizer
