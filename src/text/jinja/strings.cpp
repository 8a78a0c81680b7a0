#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/utf8.h"

namespace octavo::jinja {
namespace {

utf8proc_category_t category(char32_t character) { return utf8proc_category(static_cast<int32_t>(character)); }

bool is_cased(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LT; }

// Where one letter becomes several, as U+00DF does, they are those of its case folding.
void append_upper(std::string& text, char32_t character, bool title) {
  std::array<int32_t, 4> parts{};
  auto count =
      utf8proc_decompose_char(static_cast<int32_t>(character), parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count == 1 || category(character) == UTF8PROC_CATEGORY_LU) {
    parts[0] = static_cast<int32_t>(character);
    count = 1;
  }
  append_utf8(text, title ? utf8proc_totitle(parts[0]) : utf8proc_toupper(parts[0]));
  for (int i = 1; i < count; ++i) append_utf8(text, title ? parts[i] : utf8proc_toupper(parts[i]));
}

void append_lower(std::string& text, char32_t character, bool ends_word) {
  if (character == U'\u0130') {
    text += "i\u0307";
  } else if (character == U'\u03A3' && ends_word) {
    text += "\u03C2";
  } else {
    append_utf8(text, utf8proc_tolower(static_cast<int32_t>(character)));
  }
}

bool starts_word(Case target, bool is_first, char32_t previous) {
  if (target == Case::kTitle) return !is_cased(previous);
  if (target == Case::kJinjaTitle) return is_space(previous) || std::u32string_view(U"-({[<").find(previous) < 5;
  return target == Case::kCapitalized && is_first;
}

}  // namespace

bool is_space(char32_t character) { return is_white_space(character) || (character >= 0x1C && character <= 0x1F); }

bool is_printable(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return character == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

size_t count_characters(std::string_view text) { return text.size() - std::ranges::count_if(text, is_continuation); }

size_t offset_of(std::string_view text, size_t position) {
  size_t offset = 0;
  for (; position > 0 && offset < text.size(); --position) next_character(text, offset);
  return offset;
}

size_t search(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return std::string_view::npos;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters) {
  std::u32string set;
  for (size_t offset = 0; characters && offset < characters->size();) set += next_character(*characters, offset);
  std::ranges::sort(set);
  const auto unwanted = [&](char32_t c) { return characters ? std::ranges::binary_search(set, c) : is_space(c); };
  size_t begin = 0;
  size_t end = text.size();
  for (size_t at = begin; side != Side::kRight && at < end && unwanted(next_character(text, at));) begin = at;
  for (size_t at = end; side != Side::kLeft && at > begin && unwanted(previous_character(text, at));) end = at;
  return text.substr(begin, end - begin);
}

std::string_view take_line(std::string_view& text, bool keep_end) {
  constexpr std::u32string_view kEnds = U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029";
  size_t content = 0;
  size_t end = 0;
  while (end < text.size() && kEnds.find(next_character(text, end)) == std::u32string_view::npos) content = end;
  if (text.substr(content).starts_with("\r\n")) ++end;
  const std::string_view line = text.substr(0, keep_end ? end : content);
  text.remove_prefix(end);
  return line;
}

std::string change_case(std::string_view text, Case target) {
  std::string result;
  char32_t previous = ' ';
  for (size_t offset = 0; offset < text.size();) {
    const bool is_first = offset == 0;
    const char32_t character = next_character(text, offset);
    if (target == Case::kUpper || starts_word(target, is_first, previous)) {
      append_upper(result, character, target == Case::kTitle || target == Case::kCapitalized);
    } else {
      size_t ahead = offset;
      append_lower(result, character,
                   is_cased(previous) && (ahead == text.size() || !is_cased(next_character(text, ahead))));
    }
    previous = character;
  }
  return result;
}

bool has_case(std::string_view text, Case target) {
  const utf8proc_category_t wanted = target == Case::kLower ? UTF8PROC_CATEGORY_LL : UTF8PROC_CATEGORY_LU;
  bool found = false;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_character(text, offset);
    if (!is_cased(character)) continue;
    if (category(character) != wanted) return false;
    found = true;
  }
  return found;
}

std::string escape_html(std::string_view text) {
  std::string result;
  for (const char c : text) {
    switch (c) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&#34;"; break;
      case '\'': result += "&#39;"; break;
      default: result += c;
    }
  }
  return result;
}

}  // namespace octavo::jinja
