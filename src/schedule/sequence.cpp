#include "schedule/sequence.h"

#include <algorithm>

#include "base/error.h"

namespace octavo {

Sequence::Sequence(Job job, int page_size)
    : job_(std::move(job)),
      page_size_(page_size),
      tokens_(std::move(job_.prompt)),
      prompt_count_(known_count()),
      hashes_(job_.cache_scope.value_or(Digest{})),
      scoring_end_(job_.prompt_logprobs == OCTAVO_NONE ? 0 : prompt_count_ - 1) {
  OCTAVO_CHECK(prompt_count_ > 0 && job_.max_tokens > 0);
  hash_new_pages();
}

int Sequence::wanted() const {
  // The last token is only handed out, never computed.
  return prompt_count_ + std::min(drawn_count(), job_.max_tokens - 1);
}

bool Sequence::can_start_at(int position) const {
  // Logits are not cached, so any row that needs them must be computed.
  return position <= first_output() && can_cut_at(position);
}

int Sequence::last_cut(int end, int outputs) const {
  end = std::min({end, wanted(), first_output() + outputs});
  return divided_by(end, job_.indivisible).begin;
}

const Indivisible* Sequence::sparse_chunk_from(int position) const {
  const auto later = std::ranges::lower_bound(job_.indivisible, position, {}, &Indivisible::begin);
  const auto chunk =
      std::ranges::find(later, job_.indivisible.end(), Indivisible::Kind::kSparseChunk, &Indivisible::kind);
  return chunk == job_.indivisible.end() ? nullptr : &*chunk;
}

int Sequence::reach_from(int begin) const {
  const Indivisible* chunk = sparse_chunk_from(begin);
  if (chunk == nullptr) return wanted();
  return chunk->begin == begin ? chunk->end : chunk->begin;
}

Admission Sequence::start(int slot, int prefix) {
  OCTAVO_CHECK(pending_draws_ == 0 && can_start_at(prefix));
  scheduled_ = prefix;
  rewind_ = 0;
  if (!cached_tokens_) {
    cached_tokens_ = prefix;
    admitted_ = Instant::clock::now();
  }
  Admission admission = {.slot = slot, .length = prefix, .sampling = job_.sampling};
  if (job_.sampling.has_penalties()) {
    admission.prompt_count = prompt_count_;
    admission.history = tokens_;
  }
  return admission;
}

OctavoSpan& Sequence::advance(int slot, int end, std::span<const TokenId> guesses, Step& step) {
  OCTAVO_CHECK(scheduled_ < end && end <= wanted() && (guesses.empty() || end == known_count()));
  for (int position = scheduled_; position < end; ++position) {
    step.tokens.push_back(position < known_count() ? tokens_[position] : OCTAVO_NONE);
  }
  guesses_.assign(guesses.begin(), guesses.end());
  step.tokens.insert(step.tokens.end(), guesses.begin(), guesses.end());
  const size_t first_query = step.queries.size();
  for (; scoring_from_ < std::min(end, scoring_end_); ++scoring_from_) {
    step.queries.push_back({.token = tokens_[scoring_from_ + 1], .top_logprobs = job_.prompt_logprobs});
  }
  if (end == wanted()) {
    step.queries.insert(step.queries.end(), guesses.size() + 1, {.token = OCTAVO_NONE, .top_logprobs = job_.logprobs});
    ++pending_draws_;
  }
  const int begin = std::exchange(scheduled_, end);
  const Indivisible* chunk = sparse_chunk_from(begin);
  const auto guess_count = static_cast<int>(guesses.size());
  return step.spans.emplace_back(OctavoSpan{
      .slot = slot,
      .token_count = end - begin + guess_count,
      .output_count = static_cast<int>(step.queries.size() - first_query),
      .length = end + guess_count,
      .is_sparse = chunk != nullptr && chunk->begin == begin,
      .rewind = std::exchange(rewind_, 0),
      .guesses = guess_count,
  });
}

void Sequence::absorb(std::span<ScoredToken> answers, std::vector<Progress>& reports) {
  const bool is_first = known_count() == prompt_count_;
  for (; is_first && !answers.empty() && std::ssize(prompt_logprobs_) < scoring_end_; answers = answers.subspan(1)) {
    prompt_logprobs_.push_back(std::move(answers.front()));
  }
  if (answers.empty()) return;

  OCTAVO_CHECK(answers.size() == guesses_.size() + 1 && pending_draws_ > 0);
  --pending_draws_;
  const size_t first = reports.size();
  for (size_t row = 0;; ++row) {
    const Progress& progress = reports.emplace_back(append(std::move(answers[row])));
    if (row == guesses_.size() || guesses_[row] != progress.token.token) break;
    ++reports[first].held;
    if (progress.ending != Ending::kNone) break;
  }
  reports[first].guesses = static_cast<int>(guesses_.size());
}

void Sequence::keep_guesses(int count) {
  scheduled_ += count;
  rewind_ = static_cast<int>(guesses_.size()) - count;
  guesses_.clear();
}

Progress Sequence::append(ScoredToken token) {
  const bool is_first = known_count() == prompt_count_;
  Progress progress = {.id = id(), .token = std::move(token)};
  tokens_.push_back(progress.token.token);
  hash_new_pages();
  if (is_first) {
    progress.admitted = admitted_;
    progress.cached_tokens = cached_tokens_.value();
    progress.prompt_logprobs = std::exchange(prompt_logprobs_, {});
  }
  if (std::ranges::binary_search(job_.stop_tokens, tokens_.back())) {
    progress.ending = Ending::kStopToken;
  } else if (known_count() - prompt_count_ == job_.max_tokens) {
    progress.ending = Ending::kLength;
  }
  return progress;
}

void Sequence::hash_new_pages() {
  if (job_.cache_scope) hashes_.extend(tokens_, job_.indivisible, job_.images, page_size_);
}

}  // namespace octavo
