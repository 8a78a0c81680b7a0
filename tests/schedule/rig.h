#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <map>
#include <numeric>

#include "schedule/fake_worker.h"

namespace octavo::test {

// Drives a scheduler as the engine does, and records what comes out.
class Rig {
 public:
  explicit Rig(const SchedulerOptions& options, size_t depth = 2)
      : scheduler(options), worker_(options), depth_(depth) {}

  // Queues steps up to the depth, then runs the oldest.
  void step() {
    while (in_flight_.size() < depth_) {
      const Guesses guesses = guesser ? guesser(scheduler) : Guesses();
      if (!guesses.empty() && !in_flight_.empty()) break;
      std::optional<Step> next = scheduler.schedule(guesses);
      if (!next) break;
      in_flight_.push_back(std::move(*next));
    }
    if (in_flight_.empty()) {
      ASSERT_TRUE(scheduler.is_idle());
      return;
    }
    steps.push_back(std::move(in_flight_.front()));
    in_flight_.pop_front();
    for (Progress& progress : scheduler.retire(worker_.run(steps.back()))) record(std::move(progress));
  }

  void drain() {
    for (int i = 0; i < 100000 && !scheduler.is_idle() && !testing::Test::HasFailure(); ++i) step();
    ASSERT_TRUE(scheduler.is_idle());
    scheduler.check_idle();
    scheduler.pages().check_integrity();
  }

  size_t computed_tokens() const {
    return std::accumulate(steps.begin(), steps.end(), size_t{0},
                           [](size_t sum, const Step& step) { return sum + step.tokens.size(); });
  }

  Scheduler scheduler;
  std::function<Guesses(const Scheduler&)> guesser;
  int guesses_made = 0;
  int guesses_held = 0;
  std::vector<Step> steps;
  std::map<SequenceId, Outcome> outcomes;
  std::vector<SequenceId> finish_order;

 private:
  void record(Progress progress) {
    Outcome& outcome = outcomes[progress.id];
    EXPECT_EQ(outcome.ending, Ending::kNone);
    if (outcome.tokens.empty()) outcome = {{}, progress.prompt_logprobs, Ending::kNone, progress.cached_tokens};
    outcome.tokens.push_back(std::move(progress.token));
    guesses_made += progress.guesses;
    guesses_held += progress.held;
    outcome.ending = progress.ending;
    if (progress.ending != Ending::kNone) finish_order.push_back(progress.id);
  }

  FakeWorker worker_;
  size_t depth_;
  std::deque<Step> in_flight_;
};

inline SchedulerOptions roomy() {
  return {.cache = {.page_size = 4, .pages = 2000, .groups = {CacheGroup::full_attention()}, .longest_span = 64},
          .slots = 16,
          .step_tokens = 64,
          .step_outputs = 16,
          .attention_parity = 1e9};
}

inline Job make_job(SequenceId id, int prompt_length, int max_tokens, TokenId first_token = 0) {
  Job job = {
      .id = id, .prompt = std::vector<TokenId>(prompt_length, 1), .cache_scope = Digest{}, .max_tokens = max_tokens};
  job.prompt.front() = first_token;
  job.sampling.settings.noise_key = id;
  return job;
}

}  // namespace octavo::test
