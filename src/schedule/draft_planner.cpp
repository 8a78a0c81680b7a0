#include "schedule/draft_planner.h"

#include <algorithm>
#include <utility>

namespace octavo {
namespace {

// With the sequence's own noise, the draft draws as the model does wherever the two nearly agree. Penalties would
// count guesses that failed.
SamplingRules rules_for_draft(SamplingRules rules, int vocab_size) {
  rules.settings.repetition_penalty = 1;
  rules.settings.frequency_penalty = rules.settings.presence_penalty = 0;
  if (rules.settings.top_k >= vocab_size) rules.settings.top_k = 0;
  std::erase_if(rules.biases, [&](const OctavoBias& bias) { return bias.token >= vocab_size; });
  std::erase_if(rules.suppressed, [&](TokenId token) { return token >= vocab_size; });
  return rules;
}

}  // namespace

DraftPlanner::DraftPlanner(const DraftSpec& model, const CacheSpec& main_cache)
    : model_(model), cache_(model.cache_beside(main_cache)) {
  for (int slot = model.limits.slots - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

bool DraftPlanner::is_far_behind(const Sequence& sequence) const {
  constexpr int kFewTokens = 64;
  const auto found = entries_.find(sequence.id());
  return sequence.wanted() - (found == entries_.end() ? 0 : found->second.known) > kFewTokens;
}

std::vector<Step> DraftPlanner::plan(std::span<const Wish> wishes) {
  std::vector<Step> steps(1);
  std::vector<Turn> turns;
  for (const auto& [sequence, count] : wishes) {
    Entry* entry = find_or_open(*sequence);
    if (entry == nullptr) continue;
    const std::span<const TokenId> news = sequence->tokens().subspan(entry->known);
    const auto held = static_cast<int>(std::ranges::mismatch(entry->guesses, news).in2 - news.begin());
    const int next = std::min({entry->known + held, entry->length, sequence->wanted() - 1});
    turns.push_back({sequence, entry, next, sequence->wanted() + count - 1});
    entry->known = next;
    entry->guesses.clear();
  }
  while (true) {
    std::erase_if(turns, [&](Turn& turn) { return !add_span(turn, steps.back()); });
    if (steps.back().spans.empty()) break;
    steps.back().copies = cache_.finish_step();
    steps.emplace_back();
  }
  steps.pop_back();
  return steps;
}

DraftPlanner::Entry* DraftPlanner::find_or_open(const Sequence& sequence) {
  if (const auto found = entries_.find(sequence.id()); found != entries_.end()) return &found->second;
  const int prefix = cache_.find_prefix(sequence.hashes(), [&](int end) { return end < sequence.wanted(); }).prefix;
  if (free_slots_.empty() || !cache_.has_room(sequence.hashes(), prefix, sequence.wanted())) return nullptr;
  Entry& entry = entries_[sequence.id()] = {free_slots_.back(), cache_.open(sequence.hashes(), prefix), prefix, prefix};
  free_slots_.pop_back();
  return &entry;
}

// Returns whether the turn goes on.
bool DraftPlanner::add_span(Turn& turn, Step& step) {
  auto& [sequence, entry, next, last] = turn;
  if (next == last) return false;
  const std::span<const TokenId> tokens = sequence->tokens();
  const int known = sequence->wanted();
  const int end =
      std::min(std::max(known, next + 1), next + model_.limits.tokens - static_cast<int>(step.tokens.size()));
  if (end == next) return true;
  cache_.trim(entry->lease, std::min(next, known - 1));
  if (!cache_.reserve(entry->lease, end)) return false;
  if (!std::exchange(entry->is_admitted, true)) {
    step.admissions.push_back({entry->slot, next, rules_for_draft(sequence->sampling(), model_.vocab_size)});
  }
  KvCache::announce(entry->lease, entry->slot, step.page_updates);

  for (int position = next; position < end; ++position) {
    step.tokens.push_back(position < known ? tokens[position] : OCTAVO_NONE);
  }
  const bool draws = end >= known;
  step.spans.push_back({.slot = entry->slot,
                        .token_count = end - next,
                        .output_count = draws ? 1 : 0,
                        .length = end,
                        .rewind = entry->length - next});
  if (draws) {
    step.queries.push_back({OCTAVO_NONE, OCTAVO_NONE});
    draws_.push_back(sequence->id());
  }
  entry->length = next = end;
  entry->known = std::min(end, known);
  cache_.publish(entry->lease, sequence->hashes(), entry->known);
  return true;
}

Guesses DraftPlanner::read(std::span<const StepResult> results) {
  Guesses guesses;
  auto id = draws_.begin();
  for (const StepResult& result : results) {
    for (const ScoredToken& answer : result) guesses[*id++].push_back(answer.token);
  }
  draws_.clear();
  for (const auto& [sequence, tokens] : guesses) entries_.at(sequence).guesses = tokens;
  return guesses;
}

void DraftPlanner::keep_only(std::span<const Sequence* const> sequences) {
  std::erase_if(entries_, [&](const auto& item) {
    if (std::ranges::find(sequences, item.first, &Sequence::id) != sequences.end()) return false;
    cache_.close(item.second.lease);
    free_slots_.push_back(item.second.slot);
    return true;
  });
}

}  // namespace octavo
