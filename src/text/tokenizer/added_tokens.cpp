#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "base/utf8.h"

namespace octavo::tokenizer {
namespace {

uint64_t edge(uint32_t node, char byte) { return static_cast<uint64_t>(node) << 8 | static_cast<unsigned char>(byte); }

// `done` is the end of the previous token, with the space that it swallowed.
Range swallow_space(const AddedToken& token, std::string_view text, Range match, size_t done) {
  if (token.lstrip) {
    for (size_t at = match.begin; at > done && is_white_space(previous_character(text, at));) match.begin = at;
  }
  if (token.rstrip) {
    match.end = std::max(match.end, done);
    for (size_t at = match.end; at < text.size() && is_white_space(next_character(text, at));) match.end = at;
  }
  return match;
}

}  // namespace

void AddedTokenMatcher::add(const AddedToken& token) {
  uint32_t node = 0;
  for (const char byte : token.content) {
    uint32_t& next = node == 0 ? root_edges_[edge(0, byte)] : edges_[edge(node, byte)];
    if (next == 0) next = node_count_++;
    node = next;
  }
  tokens_.emplace(node, token);
}

uint32_t AddedTokenMatcher::child(uint32_t node, char byte) const {
  if (node == 0) return root_edges_[edge(0, byte)];
  const auto found = edges_.find(edge(node, byte));
  return found == edges_.end() ? 0 : found->second;
}

const AddedToken* AddedTokenMatcher::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    node = child(node, byte);
    if (node == 0) break;
    if (const auto found = tokens_.find(node); found != tokens_.end()) longest = &found->second;
  }
  return longest;
}

bool AddedTokenMatcher::touches_word(std::string_view text, Range match) const {
  std::string neighbours;
  if (match.begin > 0) append_utf8(neighbours, previous_character(text, match.begin));
  if (match.end < text.size()) append_utf8(neighbours, next_character(text, match.end));
  return !word_character_.find_all(neighbours).empty();
}

std::vector<AddedTokenMatcher::Segment> AddedTokenMatcher::split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_prefix(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    Range match{at, at + token->content.size()};
    at = match.end;
    if (token->single_word && touches_word(text, match)) continue;
    match = swallow_space(*token, text, match, done);
    if (done < match.begin) segments.push_back({{done, match.begin}, kNoToken});
    segments.push_back({match, token->id});
    done = match.end;
  }
  if (done < text.size()) segments.push_back({{done, text.size()}, kNoToken});
  return segments;
}

}  // namespace octavo::tokenizer
