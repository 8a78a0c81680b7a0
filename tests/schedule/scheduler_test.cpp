#include "schedule/rig.h"

namespace octavo::test {
namespace {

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
    const double work = budget.work_of(chunk.length - chunk.token_count, chunk.length);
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

Job adapted_job(SequenceId id, uint8_t adapter, int max_tokens) {
  Job job = make_job(id, 2, max_tokens);
  job.cache_scope.reset();
  job.adapter = std::make_shared<Adapter>(std::to_string(adapter), Digest{adapter});
  return job;
}

TEST(Scheduler, FillsStepsWithTheAdapterThatIsInTheBank) {
  SchedulerOptions options = roomy();
  options.banks = 1;
  Rig rig(options);
  for (int id = 0; id < 2 * options.slots; ++id) rig.scheduler.add(adapted_job(id, id % 2, 3));
  rig.step();
  EXPECT_EQ(rig.steps.front().spans.size(), options.slots);
  EXPECT_EQ(rig.scheduler.running_adapters(), (Scheduler::Census{{"0", options.slots}}));
  EXPECT_EQ(rig.scheduler.waiting_adapters(), (Scheduler::Census{{"1", options.slots}}));
  rig.drain();
  EXPECT_EQ(std::ranges::count_if(rig.steps, [](const Step& step) { return !step.bank_updates.empty(); }), 2);
}

TEST(Scheduler, GivesABankToAnAdapterWhileAnotherKeepsComing) {
  SchedulerOptions options = roomy();
  options.banks = 1;
  Rig rig(options);
  rig.scheduler.add(adapted_job(0, 0, 4));
  rig.scheduler.add(adapted_job(1, 1, 1));
  for (int id = 2; id < 2 * options.slots; ++id) {
    rig.scheduler.add(adapted_job(id, 0, 4));
    rig.step();
  }
  EXPECT_EQ(rig.outcomes[1].ending, Ending::kLength);
}

}  // namespace
}  // namespace octavo::test
