#include "base/utf8.h"

namespace octavo {

Utf8Scan scan_utf8(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Utf8Scan::kValid, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Scan::kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {Utf8Scan::kIncomplete, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Scan::kInvalid, i};
  }
  return {Utf8Scan::kValid, size};
}

bool is_utf8(std::string_view bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    if ((bytes[i] & 0x80) == 0) continue;
    const Utf8Scan scan = scan_utf8(bytes.substr(i));
    if (scan.status != Utf8Scan::kValid) return false;
    i += scan.size - 1;
  }
  return true;
}

void append_utf8(std::string& text, char32_t character) {
  const int rest = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(rest == 0 ? character : (0xFF80 >> rest) | (character >> (6 * rest)));
  for (int i = rest - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((character >> (6 * i)) & 0x3F));
}

}  // namespace octavo
