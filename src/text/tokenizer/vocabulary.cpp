#include "text/tokenizer/vocabulary.h"

#include <bit>

#include "base/error.h"

namespace octavo::tokenizer {

Vocabulary::Vocabulary(const std::vector<VocabularyEntry>& entries)
    : slots_(std::bit_ceil(2 * entries.size() + 1), kNoToken) {
  for (const auto& [text, id] : entries) {
    if (id >= size()) spans_.resize(id + 1);
    if (spans_[id].size != 0) throw Error("the vocabulary has the id {} twice", id);
    spans_[id] = {static_cast<uint32_t>(names_.size()), static_cast<uint32_t>(text.size())};
    names_ += text;
    slots_[slot_of(text)] = id;
  }
}

std::string_view Vocabulary::name(TokenId id) const {
  if (id < 0 || id >= size()) return {};
  return {names_.data() + spans_[id].offset, spans_[id].size};
}

size_t Vocabulary::slot_of(std::string_view name) const {
  for (size_t slot = std::hash<std::string_view>()(name);; ++slot) {
    slot &= slots_.size() - 1;
    if (slots_[slot] == kNoToken || this->name(slots_[slot]) == name) return slot;
  }
}

}  // namespace octavo::tokenizer
