#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <list>
#include <vector>

#include "base/utf8.h"

namespace octavo::tokenizer {
namespace {

struct CharacterRange {
  char32_t first;
  char32_t last;
};

// The characters of Unicode 10 to 17 that combine or decompose. To Unicode 9 they are unassigned,
// so they stay as they are and nothing moves across them.
constexpr CharacterRange kNewerCharacters[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},
    {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},
    {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x105C9},
    {0x105D2, 0x105D2}, {0x105DA, 0x105DA}, {0x105E4, 0x105E4}, {0x10781, 0x107BA}, {0x10D24, 0x10D27},
    {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50},
    {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x11385}, {0x1138B, 0x1138B},
    {0x1138E, 0x1138E}, {0x11390, 0x11391}, {0x113B8, 0x113B8}, {0x113BB, 0x113BB}, {0x113C2, 0x113C2},
    {0x113C5, 0x113C9}, {0x113CE, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11930},
    {0x11935, 0x11935}, {0x11938, 0x11938}, {0x1193D, 0x1193E}, {0x11943, 0x11943}, {0x119E0, 0x119E0},
    {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42}, {0x11D44, 0x11D45},
    {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x1611E, 0x16129}, {0x1612F, 0x1612F}, {0x16D63, 0x16D63},
    {0x16D67, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E08F}, {0x1E130, 0x1E136},
    {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3},
    {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
};

bool is_newer(char32_t character) {
  const auto* range = std::ranges::lower_bound(kNewerCharacters, character, {}, &CharacterRange::last);
  return range != std::end(kNewerCharacters) && range->first <= character;
}

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc's own reordering is quadratic in a run of marks.
void order_marks(std::vector<int32_t>& characters) {
  for (auto run = characters.begin(); run != characters.end();) {
    const auto end = std::find_if(run + 1, characters.end(), [](int32_t c) { return combining_class(c) == 0; });
    if (!std::ranges::is_sorted(run, end, {}, combining_class)) {
      std::list<int32_t> marks(run, end);  // Its sort is stable.
      marks.sort([](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
      std::ranges::copy(marks, run);
    }
    run = end;
  }
}

}  // namespace

std::string to_normal_form(std::string_view text, NormalForm form) {
  const bool compose = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0));
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> pending;  // Decomposed.
  const auto flush = [&] {
    if (pending.empty()) return;
    order_marks(pending);
    pending.resize(utf8proc_normalize_utf32(pending.data(), std::ssize(pending), options));
    for (const int32_t character : pending) append_utf8(result, character);
    pending.clear();
  };
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_character(text, offset);
    const bool plain_ascii = character < 0x80 && (offset == text.size() || (text[offset] & 0x80) == 0);
    if (plain_ascii || is_newer(character)) {
      flush();
      append_utf8(result, character);
    } else {
      std::array<int32_t, 18> parts{};  // U+FDFA has the most.
      const auto count =
          utf8proc_decompose_char(static_cast<int32_t>(character), parts.data(), parts.size(), options, nullptr);
      pending.insert(pending.end(), parts.begin(), parts.begin() + count);
    }
  }
  flush();
  return result;
}

}  // namespace octavo::tokenizer
