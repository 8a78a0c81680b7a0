// Tokens that are matched whole, before the text is split into words.

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/vocabulary.h"

namespace octavo::tokenizer {

struct AddedToken {
  std::string content;
  TokenId id = kNoToken;
  bool special = false;      // Decoding may skip it.
  bool normalized = false;   // It is matched after normalization, not before.
  bool single_word = false;  // It does not match inside a word.
  bool lstrip = false;       // It swallows the white space before it.
  bool rstrip = false;       // And after it.
};

class AddedTokenMatcher {
 public:
  struct Segment {
    Range range;
    TokenId id;  // kNoToken for the text between tokens, which is never empty.
  };

  void add(const AddedToken& token);

  // The leftmost match wins, and then the longest.
  std::vector<Segment> split(std::string_view text) const;

 private:
  // Node 0 is the root of the trie, and so also means no child.
  uint32_t child(uint32_t node, char byte) const;
  const AddedToken* longest_prefix(std::string_view text) const;
  bool touches_word(std::string_view text, Range match) const;

  std::array<uint32_t, 256> root_edges_{};
  std::unordered_map<uint64_t, uint32_t> edges_;     // By node << 8 | byte.
  std::unordered_map<uint32_t, AddedToken> tokens_;  // By the node where they end.
  uint32_t node_count_ = 1;
  Pattern word_character_ = Pattern::regex(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
};

}  // namespace octavo::tokenizer
