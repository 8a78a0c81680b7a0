// What a chain of tokenizer.json's decoders comes to, in a form that works a token at a time.

#pragma once

#include <optional>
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

  TokenText text_of(std::string_view name, bool is_first) const;
  // For the start of the decoded text.
  void strip_start(std::string& text) const;

  std::optional<Pattern> dropped_from_first_token;
  std::vector<std::pair<Pattern, std::string>> replacements;
  Bytes bytes = Bytes::kNone;
  bool strips_space = false;
};

}  // namespace octavo::tokenizer
