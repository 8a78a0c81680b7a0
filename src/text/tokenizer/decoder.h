// What a chain of tokenizer.json's decoders comes to, in a form that works a token at a time.

#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace octavo::tokenizer {

struct TokenText {
  std::string bytes;
  bool is_fallback_byte = false;
};

struct Decoder {
  enum class Bytes { kNone, kByteLevel, kFallback };
  // What is dropped at the start of a text.
  enum class Strip { kNothing, kOneSpace, kSpacesOfFirstToken };

  // In the middle of a text.
  TokenText text_of(std::string_view name) const;
  void strip_start(std::string& first_token) const;

  std::vector<std::pair<Pattern, std::string>> replacements;
  Bytes bytes = Bytes::kNone;
  Strip strip = Strip::kNothing;
};

}  // namespace octavo::tokenizer
