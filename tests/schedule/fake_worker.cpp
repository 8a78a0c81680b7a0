#include "schedule/fake_worker.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace octavo::test {
namespace {

uint64_t mix(uint64_t state, uint64_t value) { return scramble(state * 31 + value + 1); }

// The row's token, and the rest of its run if it is part of an image.
uint64_t hash_visible_tokens(std::span<const TokenId> tokens, size_t row) {
  uint64_t hash = mix(0, tokens[row]);
  for (; row < tokens.size() && tokens[row] >= kFirstImageToken; ++row) {
    hash = mix(hash, tokens[row]);
  }
  return hash;
}

ScoredToken score(uint64_t row_hash, TokenId token, int top_logprobs) {
  if (top_logprobs == OCTAVO_NONE) return {token};
  return {token, -static_cast<float>(mix(row_hash, token) % 100000), top_logprobs};
}

TokenId draw(uint64_t row_hash, const SamplingRules& rules, std::span<const TokenId> history, int prompt_count) {
  uint64_t hash = mix(row_hash, rules.settings.noise_key);
  if (rules.has_penalties()) {
    hash = mix(hash, prompt_count);
    for (const TokenId token : history) hash = mix(hash, token);
  }
  return static_cast<TokenId>(hash % kFakeVocabulary);
}

}  // namespace

Outcome run_alone(const Job& job, const std::vector<CacheGroup>& groups) {
  Outcome outcome;
  std::vector<TokenId> tokens = job.prompt;
  std::vector<uint64_t> rows;
  for (int position = 0; outcome.ending == Ending::kNone; ++position) {
    uint64_t hash = hash_visible_tokens(tokens, position);
    for (int group = 0; group < std::ssize(groups); ++group) {
      for (int earlier = std::max(0, position - groups[group].lookback); earlier < position; ++earlier) {
        hash = mix(hash, rows[earlier] + group);
      }
    }
    rows.push_back(hash);
    if (position + 1 < std::ssize(job.prompt)) {
      if (job.prompt_logprobs == OCTAVO_NONE) continue;
      outcome.prompt_logprobs.push_back(score(hash, tokens[position + 1], job.prompt_logprobs));
      continue;
    }
    tokens.push_back(draw(hash, job.sampling, tokens, static_cast<int>(job.prompt.size())));
    outcome.tokens.push_back(score(hash, tokens.back(), job.logprobs));
    if (std::ssize(outcome.tokens) == job.max_tokens) outcome.ending = Ending::kLength;
    if (std::ranges::count(job.stop_tokens, tokens.back()) > 0) outcome.ending = Ending::kStopToken;
  }
  return outcome;
}

FakeWorker::FakeWorker(const SchedulerOptions& options)
    : options_(options), cells_(options.cache.pages * options.cache.page_size), slots_(options.slots) {}

StepResult FakeWorker::run(const Step& step) {
  ++step_number_;
  check_limits(step);
  for (const Admission& admission : step.admissions) slots_.at(admission.slot) = {admission, admission.length};
  for (const OctavoPageUpdate& update : step.page_updates) {
    EXPECT_TRUE(slots_.at(update.slot).pages.try_emplace({update.group, update.index}, update.page).second);
  }

  StepResult result;
  std::span<const TokenId> remaining = step.tokens;
  for (const OctavoSpan& span : step.spans) {
    Slot& slot = slots_.at(span.slot);
    std::vector<TokenId> tokens(remaining.begin(), remaining.begin() + span.token_count);
    remaining = remaining.subspan(span.token_count);
    std::ranges::replace(tokens, OCTAVO_NONE, slot.last_drawn);
    for (int row = 0; row < span.token_count; ++row) {
      const uint64_t hash = compute_row(span, tokens, row);
      if (row < span.token_count - span.output_count) continue;
      OctavoQuery query = step.queries.at(result.size());
      if (query.token == OCTAVO_NONE) {
        EXPECT_EQ(row, span.token_count - 1);
        Admission& admission = slot.admission;
        query.token = slot.last_drawn = draw(hash, admission.sampling, admission.history, admission.prompt_count);
        admission.history.push_back(query.token);
      }
      result.push_back(score(hash, query.token, query.top_logprobs));
    }
    EXPECT_LE(slot.length, span.length_bound);
  }
  EXPECT_TRUE(remaining.empty());
  EXPECT_EQ(result.size(), step.queries.size());
  return result;
}

void FakeWorker::check_limits(const Step& step) const {
  EXPECT_LE(std::ssize(step.tokens), options_.step_tokens);
  EXPECT_LE(std::ssize(step.queries), options_.step_outputs);
  EXPECT_FALSE(step.spans.empty());
  std::set<int> slots;
  for (const OctavoSpan& span : step.spans) {
    EXPECT_GT(span.token_count, 0);
    EXPECT_TRUE(slots.insert(span.slot).second);
  }
}

FakeWorker::Cell& FakeWorker::cell(int slot, int group, int position) {
  const int page_size = options_.cache.page_size;
  return cells_.at(slots_[slot].pages.at({group, position / page_size}) * page_size + position % page_size);
}

uint64_t FakeWorker::compute_row(const OctavoSpan& span, std::span<const TokenId> tokens, int row) {
  const std::vector<CacheGroup>& groups = options_.cache.groups;
  const int position = slots_[span.slot].length++;
  uint64_t hash = hash_visible_tokens(tokens, row);
  bool read_too_soon = false;
  for (int group = 0; group < std::ssize(groups); ++group) {
    for (int earlier = std::max(0, position - groups[group].lookback); earlier < position; ++earlier) {
      const Cell& read = cell(span.slot, group, earlier);
      read_too_soon = read_too_soon || (read.writer != span.slot && step_number_ < read.private_until);
      hash = mix(hash, read.value);
    }
  }
  EXPECT_FALSE(read_too_soon);
  for (int group = 0; group < std::ssize(groups); ++group) {
    cell(span.slot, group, position) = {hash + group, step_number_ + (span.token_count == 1 ? 1 : 0), span.slot};
  }
  return hash;
}

}  // namespace octavo::test
