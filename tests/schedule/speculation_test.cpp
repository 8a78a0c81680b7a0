#include <random>

#include "schedule/draft_planner.h"
#include "schedule/ledger.h"
#include "schedule/ngrams.h"
#include "schedule/rig.h"

namespace octavo::test {
namespace {

using Tokens = std::vector<TokenId>;

TEST(Ngrams, FollowTheLatestOfTheLongestMatches) {
  constexpr Ngrams kNgrams = {.shortest = 2, .longest = 3};
  EXPECT_EQ(kNgrams.guess(Tokens{1, 2, 3, 7, 8, 2, 3, 9, 1, 2, 3}, 2), (Tokens{7, 8}));
  EXPECT_EQ(kNgrams.guess(Tokens{2, 3, 7, 2, 3, 9, 1, 2, 3}, 2), (Tokens{9, 1}));
  EXPECT_EQ(kNgrams.guess(Tokens{5, 1, 2, 1, 2}, 5), (Tokens{1, 2, 1, 2, 1}));
  EXPECT_EQ(kNgrams.guess(Tokens{3, 7, 2, 3}, 2), Tokens());
  EXPECT_EQ(kNgrams.guess(Tokens{3}, 2), Tokens());
}

// Seconds for so many tokens of one stream, whose plain steps take one each.
double simulate(int tokens, double round_seconds, int tokens_per_round, double outlay = 0) {
  Ledger ledger;
  double seconds = 0;
  for (int drawn = 0; drawn < tokens;) {
    if (outlay > 0 ? ledger.may_risk(1) : ledger.may_go_on(1)) {
      ledger.note_round(1, tokens_per_round, round_seconds + outlay, outlay);
      seconds += round_seconds + std::exchange(outlay, 0);
      drawn += tokens_per_round;
    } else {
      ledger.note_plain_step(1, 1, 1);
      ++seconds;
      ++drawn;
    }
  }
  return seconds;
}

TEST(Ledger, LosesLessThanThreePercentHoweverBadTheRounds) {
  for (const double round_seconds : {1.01, 1.1, 1.5, 3.0, 9.0}) {
    const double seconds = simulate(1000, round_seconds, 1);
    EXPECT_LT(seconds, 1030) << round_seconds;
    EXPECT_GT(seconds, 1000) << "it must keep trying";
  }
}

TEST(Ledger, KeepsNearlyAllOfAGainEvenAfterAnOutlay) {
  EXPECT_LT(simulate(1000, 1.2, 4), 1.05 * 300);
  EXPECT_LT(simulate(1000, 1.2, 4, 40), 1.05 * 300 + 40);
}

TEST(Ledger, TimesEachSizeOfBatchBeforeItGuesses) {
  Ledger ledger;
  for (int step = 0; step < 2; ++step) {
    EXPECT_FALSE(ledger.may_go_on(1));
    ledger.note_plain_step(1, 1, 1);
  }
  EXPECT_TRUE(ledger.may_go_on(1));
  EXPECT_FALSE(ledger.may_go_on(8));
}

// The draft is the model itself, so its guesses all hold unless it has misread its cache, or they are spoiled.
TEST(DraftPlanner, GuessesRightWhenTheDraftIsTheModel) {
  constexpr int kCount = 4;
  int rounds = 0;
  for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    SchedulerOptions options = roomy();
    options.cache.groups.push_back(CacheGroup::sliding_window(1 + below(12)));
    SchedulerOptions small = options;
    small.slots = small.step_outputs = 3;
    small.step_tokens = 3 + below(30);
    CacheSpec scale = options.cache;
    scale.pages = small.cache.pages = seed % 2 == 0 ? 50 : 500;
    DraftPlanner planner({{.slots = 3, .tokens = small.step_tokens, .positions = 1000, .page_size = 4},
                          options.cache.groups,
                          kFakeVocabulary},
                         scale);
    FakeWorker draft(small);

    Rig rig(options, 1);
    std::map<SequenceId, Tokens> texts;
    rig.guesser = [&](const Scheduler& scheduler) {
      const std::vector<const Sequence*> streams = scheduler.streams(1);
      planner.keep_only(streams);
      std::vector<Wish> wishes;
      for (const Sequence* sequence : streams) {
        const int count = std::min(1 + below(kCount), sequence->most_guesses());
        if (count > 0 && below(5) > 0) wishes.push_back({sequence, count});
      }
      std::vector<StepResult> results;
      for (const Step& step : planner.plan(wishes)) results.push_back(draft.run(step));
      Guesses guesses = planner.read(results);
      for (auto& [id, tokens] : guesses) {
        const size_t known = (*std::ranges::find(streams, id, &Sequence::id))->tokens().size();
        EXPECT_TRUE(std::ranges::equal(tokens, std::span(texts[id]).subspan(known, tokens.size())));
        if (below(2) == 0) tokens[below(static_cast<int>(tokens.size()))] = 0;
        ++rounds;
      }
      return guesses;
    };
    for (int id = 0; id < 8; ++id) {
      const Job job = make_job(id, 1 + below(50), 1 + below(40), below(2));
      texts[id] = job.prompt;
      for (const ScoredToken& token : run_alone(job, options.cache).tokens) texts[id].push_back(token.token);
      rig.scheduler.add(job);
      for (int steps = below(8); steps > 0; --steps) rig.step();
    }
    rig.drain();
  }
  EXPECT_GT(rounds, 1000);
}

}  // namespace
}  // namespace octavo::test
