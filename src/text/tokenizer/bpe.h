// Byte-pair encoding of one word.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace octavo::tokenizer {

struct MergeRule {
  std::string_view left;
  std::string_view right;
};

struct BpeOptions {
  std::optional<std::string> unknown_token;  // Without one, unknown characters are dropped.
  bool fuse_unknown = false;
  bool byte_fallback = false;  // Spells an unknown character with <0xNN> tokens.
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
};

class Bpe {
 public:
  // Memory that one thread reuses from word to word.
  struct Scratch {
    struct Symbol {
      TokenId id;  // kNoToken once it is merged into the one before.
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> candidates;  // A min-heap of rank << 32 | position.
  };

  Bpe() = default;
  // Earlier rules come first. Throws Error if one names a token that does not exist.
  Bpe(Vocabulary vocabulary, const std::vector<MergeRule>& rules, const BpeOptions& options);

  // Appends to `ids`, in time O(n log n).
  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    TokenId left = kNoToken;
    TokenId right = kNoToken;
    TokenId result = kNoToken;
    uint32_t rank = 0;
  };

  size_t slot_of(TokenId left, TokenId right) const;
  void spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const;
  void merge(Scratch& scratch) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;                   // Open addressing, at most half full.
  std::array<TokenId, 0x180> character_ids_{};  // Covers the byte-level alphabet.
  std::array<TokenId, 256> fallback_ids_{};
  TokenId unknown_ = kNoToken;
  BpeOptions options_;
};

}  // namespace octavo::tokenizer
