// The stages of a loaded tokenizer, in the order that text passes through them.

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/turns.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace octavo::tokenizer {

struct Pipeline {
  std::string normalize(std::string_view text) const;
  // Empty for an id that is not in use.
  std::string_view name_of(TokenId id) const;
  // Nullopt for an id that decoding passes over.
  std::optional<TokenText> text_of(TokenId id, bool skip_special_tokens, bool is_first = false) const;

  AddedTokenMatcher raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;
  Bpe model;
  std::vector<TokenId> prefix;  // What add_special_tokens puts around a text.
  std::vector<TokenId> suffix;
  Decoder decoder;

  std::unordered_map<TokenId, AddedToken> added_tokens;
  std::optional<TokenId> eos_token;
  int size = 0;

  // For long texts, of which one may need 40 times its size.
  std::unique_ptr<Turns> long_texts = std::make_unique<Turns>(4);
};

// Throws LoadError.
Pipeline load_pipeline(const std::filesystem::path& folder);

}  // namespace octavo::tokenizer
