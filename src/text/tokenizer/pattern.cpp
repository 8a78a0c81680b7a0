#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <array>
#include <limits>
#include <new>

#include "base/error.h"
#include "base/utf8.h"

namespace octavo::tokenizer {
namespace {

// The start of `rest`, if the two dialects give it different meanings.
std::string_view ambiguous_construct(std::string_view rest, bool in_class) {
  for (const std::string_view escape : {"\\w", "\\W", "\\b", "\\B", "\\h", "\\H", "\\v", "\\V", "\\Q"}) {
    if (rest.starts_with(escape)) return escape;
  }
  if (in_class) return rest.starts_with("&&") ? "&&" : rest.starts_with('[') ? "[ inside a class" : "";
  if (rest.starts_with("(?m")) return "(?m";
  if (rest.starts_with('{')) {
    const size_t close = rest.find_first_not_of("0123456789,", 1);
    if (close != std::string_view::npos && rest.substr(close).starts_with("}+")) return "{n,m}+";
  }
  return {};
}

std::string to_pcre2(std::string_view source) {
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < source.size();) {
    if (const std::string_view construct = ambiguous_construct(source.substr(i), in_class); !construct.empty()) {
      throw Error("{} in the pattern {:?} is not supported", construct, source);
    }
    const std::string_view item = source.substr(i, source[i] == '\\' ? 2 : 1);
    i += item.size();
    if (item == "[" || item == "]") in_class = item == "[";
    // PCRE2's own \s takes in U+180E.
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
  }
  return result;
}

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 128> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::vector<Range> find_matches(const pcre2_code* code, std::string_view text) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) throw std::bad_alloc();
  // The default would refuse a long run of one character.
  pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());
  const auto match = [&](size_t offset, uint32_t options) {
    return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                       options | PCRE2_NO_UTF_CHECK, data.get(), context.get());
  };
  std::vector<Range> ranges;
  for (size_t offset = 0; offset < text.size();) {
    int status = match(offset, 0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(offset, PCRE2_NO_JIT);  // Backtracks on the heap.
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) throw InvalidArgument("prompt", "the tokenizer cannot split the text: {}", describe(status));
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(data.get());
    const bool empty = found[0] == found[1];
    offset = found[1];
    if (!empty || ranges.empty() || ranges.back().end != offset) ranges.push_back({found[0], found[1]});
    if (empty && offset < text.size()) next_character(text, offset);
  }
  return ranges;
}

// Not \p{N}: `tokenizers` knows a later Unicode here than in its patterns, as utf8proc does than PCRE2.
std::vector<Range> find_numerals(std::string_view text) {
  std::vector<Range> ranges;
  for (size_t end = 0; end < text.size();) {
    const size_t begin = end;
    const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(next_character(text, end)));
    if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) ranges.push_back({begin, end});
  }
  return ranges;
}

}  // namespace

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) throw Error("an empty pattern is not supported");
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  const std::string translated = to_pcre2(source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) throw Error("the pattern {:?} is not valid: {}", source, describe(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, the interpreter serves.
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

std::vector<Range> Pattern::find_all(std::string_view text) const {
  if (code_) return find_matches(code_.get(), text);
  if (literal_.empty()) return find_numerals(text);
  std::vector<Range> ranges;
  for (size_t at = text.find(literal_); at != std::string_view::npos; at = text.find(literal_, ranges.back().end)) {
    ranges.push_back({at, at + literal_.size()});
  }
  return ranges;
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t done = 0;
  for (const Range& match : find_all(text)) {
    result.append(text, done, match.begin - done).append(replacement);
    done = match.end;
  }
  result.append(text, done);
  return result;
}

}  // namespace octavo::tokenizer
