#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace octavo::tokenizer {

struct Range {
  size_t begin;
  size_t end;
};

// Something to search for in valid UTF-8.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  // `source` is in the dialect of Oniguruma, which tokenizer.json assumes. Throws Error for a
  // construct that PCRE2 would read otherwise.
  static Pattern regex(std::string_view source);
  // Any one character of Unicode's category N.
  static Pattern numeral() { return {}; }

  // From left to right, without overlaps.
  std::vector<Range> find_all(std::string_view text) const;

  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  Pattern() = default;

  std::string literal_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace octavo::tokenizer
