#pragma once

#include <span>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace octavo {

// Decodes one sequence a token at a time, in constant time for each. The tokenizer must outlive it.
//
// The pieces join to Tokenizer::decode's text, but for a run of <0xNN> tokens that is not UTF-8:
// decode replaces all of it, while a stream has already given out its whole characters.
class Detokenizer {
 public:
  // The prompt adds no text. It decides only whether the output is the start of one, where some
  // tokenizers strip a space. `kept` are never skipped, and must outlive this.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool skip_special_tokens,
              std::span<const TokenId> kept = {});

  // The new text, always valid UTF-8: an incomplete character is held back.
  std::string push(TokenId token);

  // U+FFFD for what was held back.
  std::string finish();

  // Whether the next token would be the first of the text.
  bool at_start() const { return at_start_; }

 private:
  std::string replacement_for(size_t bytes) const;

  const tokenizer::Pipeline* pipeline_;
  bool skip_special_tokens_;
  std::span<const TokenId> kept_;
  bool at_start_ = true;
  std::string held_;
};

}  // namespace octavo
