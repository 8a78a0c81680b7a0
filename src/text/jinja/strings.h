// Python's string operations, on UTF-8. Positions and lengths count characters.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::jinja {

bool is_space(char32_t character);
bool is_printable(char32_t character);

size_t count_characters(std::string_view text);
// The byte offset of a position, or the size if the text is shorter.
size_t offset_of(std::string_view text, size_t position);
// A byte offset, or npos. Unlike string_view::find it takes linear time on any input.
size_t search(std::string_view text, std::string_view part, size_t from = 0);

enum class Side { kLeft, kRight, kBoth };

// Without `characters`, strips white space.
std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters = std::nullopt);

// Removes the first line from `text` and returns it.
std::string_view take_line(std::string_view& text, bool keep_end);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // str.title: a word is a run of cased letters.
  kJinjaTitle,  // The filter: a word follows a space, a hyphen or an opening bracket.
};

std::string change_case(std::string_view text, Case target);

// str.islower for kLower, and str.isupper for kUpper.
bool has_case(std::string_view text, Case target);

std::string escape_html(std::string_view text);

}  // namespace octavo::jinja
