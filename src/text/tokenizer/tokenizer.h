// A BPE tokenizer that gives the ids and the text that Hugging Face's `tokenizers` gives, with
// the special tokens that transformers' AutoTokenizer adds to it.

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace octavo {

namespace tokenizer {
struct Pipeline;
}

// Immutable, so any thread may use it. Copies share their tables.
class Tokenizer {
 public:
  // Reads tokenizer.json, or vocab.json with merges.txt, and the configs beside them. Throws
  // LoadError, which names anything that is not supported.
  explicit Tokenizer(const std::filesystem::path& folder);

  // `add_special_tokens` adds what surrounds a text, such as BOS. Throws InvalidArgument if the text
  // is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;

  // Always valid UTF-8. Ids outside the tokenizer, as a padded model may give, decode to nothing.
  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;

  // One more than the highest id.
  int size() const;

  std::optional<TokenId> eos_token() const;

  // As the vocabulary spells it. Empty for an id outside the tokenizer.
  std::string token_name(TokenId token) const;

  // What it adds in the middle of a text, which may be part of a character.
  std::string token_bytes(TokenId token) const;
  // And at the start of one, where some tokenizers drop a space.
  std::string first_token_bytes(TokenId token) const;

  // Whether skip_special_tokens leaves it out.
  bool is_special(TokenId token) const;

 private:
  friend class Detokenizer;

  std::shared_ptr<const tokenizer::Pipeline> pipeline_;
};

}  // namespace octavo
