#include "schedule/scheduler.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>

#include "schedule/fake_worker.h"
#include "step/sparse.h"

namespace octavo::test {
namespace {

// Drives a scheduler as the engine does, and records what comes out.
class Rig {
 public:
  explicit Rig(const SchedulerOptions& options, size_t depth = 2)
      : scheduler(options), worker_(options), depth_(depth) {}

  // Queues steps up to the depth, then runs the oldest.
  void step() {
    while (in_flight_.size() < depth_) {
      std::optional<Step> next = scheduler.schedule();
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
  std::vector<Step> steps;
  std::map<SequenceId, Outcome> outcomes;
  std::vector<SequenceId> finish_order;

 private:
  void record(Progress progress) {
    Outcome& outcome = outcomes[progress.id];
    EXPECT_EQ(outcome.ending, Ending::kNone);
    if (outcome.tokens.empty()) outcome = {{}, progress.prompt_logprobs, Ending::kNone, progress.cached_tokens};
    outcome.tokens.push_back(std::move(progress.token));
    outcome.ending = progress.ending;
    if (progress.ending != Ending::kNone) finish_order.push_back(progress.id);
  }

  FakeWorker worker_;
  size_t depth_;
  std::deque<Step> in_flight_;
};

SchedulerOptions roomy() {
  return {.cache = {.page_size = 4, .pages = 2000, .groups = {CacheGroup::full_attention()}, .longest_span = 64},
          .slots = 16,
          .step_tokens = 64,
          .step_outputs = 16,
          .attention_parity = 1e9};
}

Job make_job(SequenceId id, int prompt_length, int max_tokens, TokenId first_token = 0) {
  Job job = {
      .id = id, .prompt = std::vector<TokenId>(prompt_length, 1), .cache_scope = Digest{}, .max_tokens = max_tokens};
  job.prompt.front() = first_token;
  job.sampling.settings.noise_key = id;
  return job;
}

class RandomWorkload {
 public:
  static constexpr int kLongestPrompt = 40;
  static constexpr int kMostTokens = 40;
  static constexpr int kLongestImage = 7;

  explicit RandomWorkload(unsigned seed) : random_(seed), has_images_(one_in(3)) {
    if (!has_images_ && one_in(3)) chunks_ = {between(2, kLongestImage), between(0, 12)};
  }

  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  bool one_in(int odds) { return between(1, odds) == 1; }

  SchedulerOptions options() {
    std::vector groups = {CacheGroup::full_attention(), CacheGroup::sliding_window(between(1, 12)),
                          CacheGroup::sliding_window(between(1, 30))};
    std::ranges::shuffle(groups, random_);
    groups.resize(between(1, 3));
    const int least_rows = has_images_ ? kLongestImage : std::max(chunks_.length, 1);
    CacheSpec cache = {.page_size = between(1, 8),
                       .groups = groups,
                       .state_pages = one_in(2) ? 0 : between(1, 5),
                       .longest_span = between(least_rows, 48),
                       .host_pages = one_in(2) ? 0 : between(1, 300),
                       .pages_beside_step = between(1, 10)};
    cache.pages = static_cast<int>(cache.least_pages(kLongestPrompt + kMostTokens)) * (one_in(2) ? 1 : between(2, 8));
    return {.cache = cache,
            .slots = between(1, 10),
            .step_tokens = cache.longest_span,
            .step_outputs = between(least_rows, 12),
            .span_tokens = one_in(3) ? between(1, 10) : 0,
            .attention_parity = one_in(2) ? 1e9 : between(1, 50),
            .stages = one_in(3) ? between(2, 4) : 1};
  }

  // Often it begins as an earlier sequence did, through that one's output.
  Job job(SequenceId id, const CacheSpec& cache) {
    Job job = {.id = id, .priority = one_in(4) ? between(-1, 1) : 0, .max_tokens = between(1, kMostTokens)};
    if (!texts_.empty() && !one_in(4)) job.prompt = texts_[between(0, static_cast<int>(texts_.size()) - 1)];
    job.prompt.resize(std::min<size_t>(job.prompt.size(), between(0, kLongestPrompt)));
    while (std::ssize(job.prompt) < kLongestPrompt && (job.prompt.empty() || !one_in(6))) {
      job.prompt.push_back(between(0, 1) + (has_images_ && one_in(2) ? kFirstImageToken : 0));
    }
    mark_images(job);
    mark_chunks(job);
    if (!one_in(8)) job.cache_scope = Digest{static_cast<uint8_t>(one_in(8))};
    job.sampling.settings.noise_key = between(0, 2);
    job.sampling.settings.presence_penalty = one_in(3) ? 1 : 0;
    if (one_in(3)) job.stop_tokens = {kFakeVocabulary - 1};
    if (one_in(2)) job.logprobs = 1;
    if (one_in(5)) job.prompt_logprobs = 2;

    expected[id] = run_alone(job, cache);
    texts_.push_back(job.prompt);
    for (const ScoredToken& token : expected[id].tokens) texts_.back().push_back(token.token);
    return job;
  }

  std::map<SequenceId, Outcome> expected;

 private:
  static void mark_images(Job& job) {
    for (int position = 0; position < std::ssize(job.prompt); ++position) {
      if (job.prompt[position] < kFirstImageToken) continue;
      if (job.indivisible.empty() || job.indivisible.back().end < position)
        job.indivisible.push_back({position, position});
      Indivisible& image = job.indivisible.back();
      if (image.end - image.begin < kLongestImage) {
        ++image.end;
      } else {
        job.prompt[position] = 0;
      }
    }
  }

  // As SparseChunks would, were these not so short.
  void mark_chunks(Job& job) const {
    const auto length = static_cast<int>(job.prompt.size());
    for (int begin = chunks_.start; chunks_.length > 0 && begin + 2 <= length; begin += chunks_.length) {
      job.indivisible.push_back({begin, std::min(begin + chunks_.length, length), Indivisible::Kind::kSparseChunk});
    }
  }

  std::mt19937 random_;
  bool has_images_;
  SparseChunks chunks_;
  std::vector<std::vector<TokenId>> texts_;
};

void expect_same(const Outcome& got, Outcome expected, bool was_aborted) {
  if (was_aborted) {
    expected.tokens.resize(std::min(got.tokens.size(), expected.tokens.size()));
  } else {
    EXPECT_EQ(got.ending, expected.ending);
    EXPECT_TRUE(got.prompt_logprobs == expected.prompt_logprobs);
  }
  EXPECT_TRUE(got.tokens == expected.tokens);
}

TEST(Scheduler, GivesEveryJobWhatItGetsAloneUnderRandomWorkloads) {
  uint64_t preemptions = 0;
  int cached_tokens = 0;
  std::map<OctavoCopyKind, int> copies;
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomWorkload workload(seed);
    const SchedulerOptions options = workload.options();
    Rig rig(options, options.stages - 1 + workload.between(1, 3));
    std::set<SequenceId> aborted;
    for (int id = 0; id < 30; ++id) {
      rig.scheduler.add(workload.job(id, options.cache));
      if (workload.one_in(6)) rig.scheduler.abort(*aborted.insert(workload.between(0, id)).first);
      for (int steps = workload.one_in(3) ? workload.between(1, 20) : 0; steps > 0; --steps) rig.step();
    }
    rig.drain();
    for (const auto& [id, expected] : workload.expected) {
      SCOPED_TRACE(id);
      expect_same(rig.outcomes[id], expected, aborted.contains(id));
      cached_tokens += rig.outcomes[id].cached_tokens;
    }
    preemptions += rig.scheduler.preemptions();
    for (const Step& step : rig.steps) {
      for (const OctavoCopy& copy : step.copies) ++copies[copy.kind];
    }
  }
  // The workloads must reach the paths that matter.
  EXPECT_GT(preemptions, 400);
  EXPECT_GT(cached_tokens, 10000);
  EXPECT_EQ(std::ranges::count_if(copies, [](const auto& kind) { return kind.second > 100; }), 5);
}

TEST(Scheduler, ReadsSparseChunksWhileShortPromptsKeepComing) {
  SchedulerOptions options = roomy();
  options.step_outputs = options.step_tokens;
  Rig rig(options, 1);
  Job job = make_job(0, 480, 1);
  job.prompt_logprobs = 0;
  for (int begin = 0; begin < 480; begin += 48)
    job.indivisible.push_back({begin, begin + 48, Indivisible::Kind::kSparseChunk});
  rig.scheduler.add(job);
  for (int step = 0; step < 10; ++step) {
    for (int i = 1; i <= 8; ++i) rig.scheduler.add(make_job(8 * step + i, 8, 1, 8 * step + i));
    rig.step();
  }
  EXPECT_EQ(rig.outcomes[0].ending, Ending::kLength);
  EXPECT_GT(rig.finish_order.size(), 10);
}

TEST(Scheduler, RunsAheadWithTokensThatStayOnTheDevice) {
  Scheduler scheduler(roomy());
  scheduler.add(make_job(0, 3, 2));
  EXPECT_EQ(scheduler.schedule().value().tokens, std::vector({0, 1, 1}));
  EXPECT_EQ(scheduler.schedule().value().tokens, std::vector({OCTAVO_NONE}));
  EXPECT_FALSE(scheduler.schedule());
}

TEST(Scheduler, KeepsAnAbortedSequencesPagesUntilItsStepsAreDone) {
  Scheduler scheduler(roomy());
  scheduler.add(make_job(0, 10, 5));
  ASSERT_TRUE(scheduler.schedule());
  scheduler.abort(0);
  EXPECT_FALSE(scheduler.schedule());
  EXPECT_EQ(scheduler.pages().free_count(), 2000 - 3);
  EXPECT_TRUE(scheduler.retire(StepResult(1)).empty());
  EXPECT_EQ(scheduler.pages().free_count(), 2000);
}

TEST(Scheduler, ReusesAPromptAndItsOutput) {
  Rig rig(roomy());
  Job first = make_job(0, 10, 8);
  rig.scheduler.add(first);
  rig.drain();
  first.id = 1;
  for (const ScoredToken& token : rig.outcomes[0].tokens) first.prompt.push_back(token.token);
  rig.scheduler.add(first);
  first.id = 2;
  first.prompt_logprobs = 0;
  rig.scheduler.add(first);
  rig.drain();
  EXPECT_EQ(rig.outcomes[1].cached_tokens, 16);
  EXPECT_EQ(rig.outcomes[2].cached_tokens, 0);
}

TEST(Scheduler, GivesEachStageOfAPipelineItsPartOfTheStreams) {
  SchedulerOptions options = roomy();
  options.stages = 4;
  Rig rig(options, 5);
  for (int id = 0; id < 12; ++id) rig.scheduler.add(make_job(id, 3, 20));
  rig.drain();
  // After the prompts, four steps of three sequences make a round.
  ASSERT_EQ(rig.steps.size(), 1 + 19 * 4);
  for (size_t index = 1; index <= 18 * 4; ++index) EXPECT_EQ(rig.steps[index].spans.size(), 3);
}

TEST(Scheduler, ComputesAPrefixOnceForJobsThatArriveTogether) {
  for (const int span_tokens : {0, 8}) {
    SchedulerOptions options = roomy();
    options.span_tokens = span_tokens;
    Rig rig(options);
    for (int id = 0; id < 10; ++id) rig.scheduler.add(make_job(id, 201, 1));
    rig.drain();
    EXPECT_EQ(rig.computed_tokens(), 200 + 10);
  }
}

TEST(Scheduler, ManyPromptsShareAPrefixWhateverTheLayers) {
  for (const int step_tokens : {256, 8192}) {
    for (const int state_pages : {0, 40}) {
      Rig rig({.cache = {16, 20000, {CacheGroup::full_attention(), CacheGroup::sliding_window(128)}, state_pages, 8192},
               .slots = 64,
               .step_tokens = step_tokens,
               .step_outputs = 64,
               .attention_parity = 1e9});
      for (int id = 0; id < 289; ++id) {
        Job job = make_job(id, 546 + 20 + id % 30, 2);
        for (int digit = 0; digit < 9; ++digit) job.prompt[546 + digit] = id >> digit & 1;
        rig.scheduler.add(job);
      }
      rig.drain();
      for (int id = state_pages > 0 ? 2 : 1; id < 289; ++id) EXPECT_GE(rig.outcomes[id].cached_tokens, 544) << id;
    }
  }
}

TEST(Scheduler, ARecurrentModelResumesAtAPromptsEndAndAtIntervals) {
  SchedulerOptions options = roomy();
  options.cache.state_pages = 8;
  Rig rig(options);
  const auto cached_tokens_of = [&](const Job& job) {
    rig.scheduler.add(job);
    rig.drain();
    EXPECT_EQ(rig.outcomes[job.id].tokens, run_alone(job, options.cache).tokens);
    return rig.outcomes[job.id].cached_tokens;
  };
  EXPECT_EQ(cached_tokens_of(make_job(0, 202, 3)), 0);
  EXPECT_EQ(cached_tokens_of(make_job(1, 230, 3)), 200);
  EXPECT_EQ(cached_tokens_of(make_job(2, 150, 3)), 128);
  EXPECT_EQ(cached_tokens_of(make_job(3, 150, 3)), 148);
}

TEST(Scheduler, AWindowServesAPromptWhosePagesWouldNeverFitAtOnce) {
  SchedulerOptions options = roomy();
  options.cache.groups = {CacheGroup::sliding_window(32)};
  options.cache.pages = static_cast<int>(options.cache.least_pages(1000));
  EXPECT_EQ(options.cache.pages, 25);
  Rig rig(options);
  rig.scheduler.add(make_job(0, 990, 10));
  rig.drain();
  EXPECT_EQ(rig.outcomes[0].tokens, run_alone(make_job(0, 990, 10), options.cache).tokens);
  EXPECT_EQ(rig.scheduler.preemptions(), 0);
}

TEST(Scheduler, AnEvictedPrefixReturnsFromTheHostBesideOthersSteps) {
  SchedulerOptions options = roomy();
  options.cache.pages = 150;
  options.cache.host_pages = 1000;
  options.cache.pages_beside_step = 10;
  Rig rig(options);
  for (int id = 0; id < 3; ++id) {
    rig.scheduler.add(make_job(id, 401, 1, id));
    rig.drain();
  }
  rig.scheduler.add(make_job(3, 2, 100, 3));
  rig.step();
  rig.scheduler.add(make_job(4, 401, 1, 0));
  rig.drain();
  EXPECT_EQ(rig.outcomes[4].cached_tokens, 400);
  EXPECT_EQ(rig.finish_order.back(), 3);
  EXPECT_EQ(rig.scheduler.host_traffic().loaded, 100);
  for (const Step& step : rig.steps) {
    for (const OctavoCopy& copy : step.copies) EXPECT_GE(copy.kind, OCTAVO_SAVE_BESIDE);
  }
}

TEST(Scheduler, APreemptedSequenceResumesFromTheHost) {
  SchedulerOptions options = roomy();
  options.cache.pages = 60;
  options.cache.host_pages = 1000;
  Rig rig(options);
  for (int id = 0; id < 2; ++id) rig.scheduler.add(make_job(id, 100, 130, id));
  rig.drain();
  EXPECT_GT(rig.scheduler.preemptions(), 0);
  EXPECT_LE(rig.computed_tokens(), 2 * 230 + 4 * rig.scheduler.preemptions());
}

TEST(Scheduler, AnswersAShortPromptWithinThreeStepsWhileLongOnesAreRead) {
  Rig rig(roomy());
  rig.scheduler.add(make_job(0, 1000, 1, 2));
  rig.scheduler.add(make_job(1, 1000, 1, 3));
  rig.step();
  rig.scheduler.add(make_job(2, 20, 1, 4));
  for (int i = 0; i < 3; ++i) rig.step();
  EXPECT_EQ(rig.finish_order, std::vector<SequenceId>({2}));
  rig.drain();
  EXPECT_EQ(rig.finish_order, std::vector<SequenceId>({2, 0, 1}));
}

TEST(Scheduler, ShortPromptsCannotStarveALongOne) {
  Rig rig(roomy());
  rig.scheduler.add(make_job(0, 640, 1, 2));
  for (int id = 1; id <= 400; ++id) rig.scheduler.add(make_job(id, 3, 1));
  for (int i = 0; i < 20; ++i) rig.step();
  EXPECT_EQ(rig.outcomes[0].ending, Ending::kLength);
}

TEST(Scheduler, ShrinksChunksWithTheirAttentionCostWhileOthersStream) {
  SchedulerOptions options = roomy();
  options.attention_parity = 100;
  Rig rig(options);
  rig.scheduler.add(make_job(0, 1, 1000));
  rig.step();
  rig.scheduler.add(make_job(1, 600, 1, 2));
  while (rig.finish_order.empty()) rig.step();

  EXPECT_EQ(rig.outcomes[0].tokens.size(), rig.steps.size());
  const Budget budget = {.attention_parity = options.attention_parity};
  for (const Step& step : std::span(rig.steps).subspan(2, rig.steps.size() - 3)) {
    const OctavoSpan& chunk = step.spans.at(1);
    const double work = budget.work_of(chunk.length_bound - chunk.token_count, chunk.length_bound);
    EXPECT_LE(work, options.step_tokens / 2);
    EXPECT_GE(work, options.step_tokens / 3);
  }
}

TEST(Scheduler, ChunksStopShrinkingAtASixteenthOfAStep) {
  SchedulerOptions options = roomy();
  options.attention_parity = 1;
  Rig rig(options);
  rig.scheduler.add(make_job(0, 400, 1));
  rig.drain();
  EXPECT_LE(rig.steps.size(), 400 / 4);
}

TEST(Scheduler, LimitsOneSequencesShareOfAStep) {
  SchedulerOptions options = roomy();
  options.span_tokens = 10;
  Scheduler scheduler(options);
  for (int id = 0; id < 3; ++id) scheduler.add(make_job(id, 100, 1, id));
  const Step step = scheduler.schedule().value();
  EXPECT_EQ(step.spans.size(), 3);
  EXPECT_EQ(step.tokens.size(), 30);
}

TEST(Scheduler, AdmitsByPriorityAndPreemptsTheLeastImportant) {
  SchedulerOptions options = roomy();
  options.cache.pages = 12;
  Rig rig(options);
  for (int id = 0; id < 4; ++id) {
    Job job = make_job(id, 12, 30, id);
    job.priority = -id;
    rig.scheduler.add(job);
  }
  rig.drain();
  EXPECT_EQ(rig.finish_order, std::vector<SequenceId>({3, 2, 1, 0}));
  EXPECT_GT(rig.scheduler.preemptions(), 0);
}

}  // namespace
}  // namespace octavo::test
