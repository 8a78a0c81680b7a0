#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/page_hashes.h"
#include "schedule/job.h"

namespace octavo {

// A job's tokens and how far the device has been told to go through them. There are no phases: a
// sequence is behind by a whole prompt, by one drawn token, or by all that a preemption undid.
class Sequence {
 public:
  Sequence(Job job, int page_size);

  SequenceId id() const { return job_.id; }
  // Lower is served first and preempted last.
  std::pair<int, SequenceId> rank() const { return {job_.priority, job_.id}; }

  std::span<const TokenId> tokens() const { return tokens_; }
  const SamplingRules& sampling() const { return job_.sampling; }
  std::span<const ImageRun> images() const { return job_.images; }
  const std::shared_ptr<const Adapter>& adapter() const { return job_.adapter; }

  // The length that the device will have once the steps in flight are done, without guesses.
  int scheduled() const { return scheduled_; }
  // The length that it could reach now, with tokens that are still being drawn.
  int wanted() const;
  int behind() const { return wanted() - scheduled_; }
  bool awaits_draw() const { return pending_draws_ > 0; }
  // Whether a client is waiting for its next token, rather than its first.
  bool is_streaming() const { return drawn_count() > 0; }
  // So many would take it to max_tokens, if they held.
  int most_guesses() const { return job_.max_tokens - drawn_count() - 1; }
  // Those in flight.
  const std::vector<TokenId>& guesses() const { return guesses_; }

  std::span<const Digest> hashes() const { return hashes_.digests(); }
  bool can_cut_at(int position) const { return divided_by(position, job_.indivisible).begin == position; }
  // Whether computing may begin at `position`, with all before it taken from the cache.
  bool can_start_at(int position) const;
  // The furthest that the next span may end, at or before `end`, with this many output rows.
  int last_cut(int end, int outputs) const;
  // The output rows of a next span that ends there.
  int outputs_until(int end) const { return std::max(end - first_output(), 0); }
  // The furthest that a span from `begin` may end, whatever the limits.
  int reach_from(int begin) const;
  // The nearest that a span from `begin` may end.
  int first_cut(int begin) const { return divided_by(begin + 1, job_.indivisible).end; }

  // Starts over from a cached prefix. No step of this sequence may be in flight.
  Admission start(int slot, int prefix);
  // Adds the span that ends at `end` to the step. Guesses may follow if no other span is in flight, and it draws.
  OctavoSpan& advance(int slot, int end, std::span<const TokenId> guesses, Step& step);
  // Takes the answers to the oldest span in flight, and reports the tokens that were drawn.
  void absorb(std::span<ScoredToken> answers, std::vector<Progress>& reports);
  // Takes back the last span's guesses but for the first few, which must have held.
  void keep_guesses(int count);

 private:
  int known_count() const { return static_cast<int>(tokens_.size()); }
  int drawn_count() const { return known_count() + pending_draws_ - prompt_count_; }
  // The first position whose logits are still needed.
  int first_output() const { return scoring_from_ < scoring_end_ ? scoring_from_ : wanted() - 1; }
  // The first that begins there or later, or null.
  const Indivisible* sparse_chunk_from(int position) const;
  Progress append(ScoredToken token);
  void hash_new_pages();

  Job job_;  // Its prompt has moved to tokens_.
  int page_size_;
  std::vector<TokenId> tokens_;
  int prompt_count_;
  PageHashes hashes_;
  int scheduled_ = 0;
  int pending_draws_ = 0;
  std::vector<TokenId> guesses_;
  int rewind_ = 0;  // For the next span.
  // The rows that score the prompt and are yet to be scheduled.
  int scoring_from_ = 0;
  int scoring_end_;
  std::vector<ScoredToken> prompt_logprobs_;
  // As of its first start.
  std::optional<int> cached_tokens_;
  Instant admitted_;
};

}  // namespace octavo
