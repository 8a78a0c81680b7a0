// UTF-8. Only scan_utf8 and is_utf8 accept text that may be invalid.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace octavo {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Scan {
  enum Status { kValid, kIncomplete, kInvalid } status;
  size_t size;  // Of the character, or of the bytes that one U+FFFD stands for.
};

// The first character of bytes that are not empty.
Utf8Scan scan_utf8(std::string_view bytes);

bool is_utf8(std::string_view bytes);

void append_utf8(std::string& text, char32_t character);

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Reads the character at `offset`, and moves past it.
inline char32_t next_character(std::string_view text, size_t& offset) {
  const auto lead = static_cast<unsigned char>(text[offset++]);
  if (lead < 0x80) return lead;
  const int rest = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t character = lead & (0x3F >> rest);
  for (int i = 0; i < rest; ++i) character = character << 6 | (text[offset++] & 0x3F);
  return character;
}

// Reads the character before `offset`, and moves to its start.
inline char32_t previous_character(std::string_view text, size_t& offset) {
  while (is_continuation(text[--offset])) {
  }
  size_t start = offset;
  return next_character(text, start);
}

// Unicode's White_Space property.
constexpr bool is_white_space(char32_t c) {
  return c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

}  // namespace octavo
