#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"

namespace octavo::tokenizer {

Bpe::Bpe(Vocabulary vocabulary, const std::vector<MergeRule>& rules, const BpeOptions& options)
    : vocabulary_(std::move(vocabulary)), merges_(std::bit_ceil(2 * rules.size() + 1)), options_(options) {
  const auto require = [&](std::string_view name, std::string_view user) {
    const TokenId id = vocabulary_.find(name);
    if (id == kNoToken) throw Error("{} needs the token {:?}, which is not in the vocabulary", user, name);
    return id;
  };
  std::string name;
  for (uint32_t rank = 0; const MergeRule& rule : rules) {
    const TokenId left = require(rule.left, "a merge");
    const TokenId right = require(rule.right, "a merge");
    name.assign(rule.left).append(rule.right);
    merges_[slot_of(left, right)] = {left, right, require(name, "a merge"), rank++};
  }
  for (char32_t character = 0; character < character_ids_.size(); ++character) {
    name.clear();
    append_utf8(name, character);
    character_ids_[character] = vocabulary_.find(name);
  }
  for (size_t byte = 0; byte < fallback_ids_.size(); ++byte) {
    fallback_ids_[byte] = options.byte_fallback ? vocabulary_.find(format("<0x{:02X}>", byte)) : kNoToken;
  }
  if (options.unknown_token) unknown_ = require(*options.unknown_token, "unk_token");
}

size_t Bpe::slot_of(TokenId left, TokenId right) const {
  for (size_t slot = scramble(static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right));; ++slot) {
    slot &= merges_.size() - 1;
    const Merge& entry = merges_[slot];
    if (entry.result == kNoToken || (entry.left == left && entry.right == right)) return slot;
  }
}

// One symbol for each character.
void Bpe::spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const {
  const auto add = [&](TokenId id) {
    const auto position = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, position - 1, position + 1});
  };
  const auto fallback = [&](char byte) { return fallback_ids_[static_cast<unsigned char>(byte)]; };
  bool unknown_pending = false;
  for (size_t end = 0; end < word.size();) {
    const size_t begin = end;
    const char32_t character = next_character(word, end);
    const std::string_view bytes = word.substr(begin, end - begin);
    const TokenId id = character < character_ids_.size() ? character_ids_[character] : vocabulary_.find(bytes);
    if (id != kNoToken) {
      if (std::exchange(unknown_pending, false)) add(unknown_);
      add(id);
    } else if (std::ranges::all_of(bytes, [&](char byte) { return fallback(byte) != kNoToken; })) {
      for (const char byte : bytes) add(fallback(byte));
    } else if (unknown_ != kNoToken) {
      if (std::exchange(unknown_pending, true) && !options_.fuse_unknown) add(unknown_);
    }
  }
  if (unknown_pending) add(unknown_);
}

// Applies the best-ranked merge, leftmost first, until none is left.
void Bpe::merge(Scratch& scratch) const {
  auto& symbols = scratch.symbols;
  auto& candidates = scratch.candidates;
  const auto count = static_cast<int32_t>(symbols.size());
  const auto merge_at = [&](int32_t position) -> const Merge* {
    if (position < 0 || symbols[position].id == kNoToken || symbols[position].next == count) return nullptr;
    const Merge& entry = merges_[slot_of(symbols[position].id, symbols[symbols[position].next].id)];
    return entry.result == kNoToken ? nullptr : &entry;
  };
  const auto propose = [&](int32_t position) {
    if (const Merge* entry = merge_at(position)) {
      candidates.push_back(static_cast<uint64_t>(entry->rank) << 32 | position);
      std::ranges::push_heap(candidates, std::greater());
    }
  };
  for (int32_t position = 0; position < count; ++position) propose(position);
  while (!candidates.empty()) {
    std::ranges::pop_heap(candidates, std::greater());
    const uint64_t best = candidates.back();
    candidates.pop_back();
    const auto position = static_cast<int32_t>(best);
    const Merge* entry = merge_at(position);
    if (entry == nullptr || entry->rank != best >> 32) continue;  // A neighbour has merged since.
    Scratch::Symbol& left = symbols[position];
    Scratch::Symbol& right = symbols[left.next];
    left = {entry->result, left.previous, right.next};
    right.id = kNoToken;
    if (left.next != count) symbols[left.next].previous = position;
    propose(left.previous);
    propose(position);
  }
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const {
  if (const TokenId whole = options_.ignore_merges ? vocabulary_.find(word) : kNoToken; whole != kNoToken) {
    ids.push_back(whole);
    return;
  }
  scratch.symbols.clear();
  spell(word, scratch.symbols);
  merge(scratch);
  for (const Scratch::Symbol& symbol : scratch.symbols) {
    if (symbol.id != kNoToken) ids.push_back(symbol.id);
  }
}

}  // namespace octavo::tokenizer
