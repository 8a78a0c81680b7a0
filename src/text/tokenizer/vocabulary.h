#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace octavo::tokenizer {

inline constexpr TokenId kNoToken = -1;

struct VocabularyEntry {
  std::string_view name;
  TokenId id;
};

// Names and ids, both ways. Flat tables, since a node for each name would take most of the load.
class Vocabulary {
 public:
  // Keeps a damaged id from sizing a table.
  static constexpr TokenId kMaxSize = 1 << 24;

  Vocabulary() : Vocabulary(std::vector<VocabularyEntry>{}) {}
  // Throws Error if an id is repeated.
  explicit Vocabulary(const std::vector<VocabularyEntry>& entries);

  // Or kNoToken.
  TokenId find(std::string_view name) const { return slots_[slot_of(name)]; }
  // Empty if the id is not in use.
  std::string_view name(TokenId id) const;
  int size() const { return static_cast<int>(spans_.size()); }

 private:
  struct Span {
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  size_t slot_of(std::string_view name) const;

  std::string names_;
  std::vector<Span> spans_;     // By id.
  std::vector<TokenId> slots_;  // Open addressing, at most half full.
};

}  // namespace octavo::tokenizer
