#include <random>
#include <set>

#include "schedule/rig.h"
#include "step/sparse.h"

namespace octavo::test {
namespace {

class RandomWorkload {
 public:
  static constexpr int kLongestPrompt = 40;
  static constexpr int kMostTokens = 40;
  static constexpr int kLongestImage = 7;
  static constexpr int kMostGuesses = 5;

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
            .stages = one_in(3) ? between(2, 4) : 1,
            .banks = between(1, 2),
            .tiles = {{.features = kFakeFeatures}, between(1, 5), between(1, 3)}};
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
    if (job.indivisible.empty() && one_in(2)) add_pictures(job);
    const auto adapter = static_cast<uint8_t>(one_in(3) ? between(1, 3) : 0);
    if (adapter > 0) job.adapter = std::make_shared<Adapter>(std::to_string(adapter), Digest{adapter});
    if (!one_in(8)) job.cache_scope = Digest{static_cast<uint8_t>(one_in(8)), adapter};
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

  // For some streams, what they will draw, but for a mistake here and there.
  Guesses guess(const Scheduler& scheduler) {
    Guesses guesses;
    for (const Sequence* sequence : one_in(4) ? std::vector<const Sequence*>() : scheduler.streams(kMostGuesses + 1)) {
      const std::vector<TokenId>& text = texts_[sequence->id()];
      for (size_t next = sequence->tokens().size(), end = next + between(0, kMostGuesses); next < end; ++next) {
        guesses[sequence->id()].push_back(next < text.size() && !one_in(5) ? text[next] : 0);
      }
    }
    return guesses;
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

  // A few pictures, which share tiles, and whose tokens go back and forth between theirs.
  static std::shared_ptr<const Image> picture(uint8_t number) {
    Image image = {.digest = {number}};
    for (uint8_t tile = number; tile < number + 3; ++tile) image.tiles.push_back(std::make_shared<Tile>(Digest{tile}));
    image.features = {0, 1, 3, 6, Image::kNewline, 2, 4, 5, 7, 8};
    return std::make_shared<Image>(std::move(image));
  }

  void add_pictures(Job& job) {
    for (int begin = 4 * between(0, 2); begin < std::ssize(job.prompt); begin += 4 * between(3, 4)) {
      const int first = one_in(4) ? 2 : 0, end = std::min(begin + 8, static_cast<int>(job.prompt.size()));
      job.images.push_back({picture(static_cast<uint8_t>(2 * between(0, 2))), first, begin, end});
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
  int cached_tokens = 0, guesses_made = 0, guesses_held = 0;
  size_t bank_updates = 0, encodings = 0;
  std::map<OctavoCopyKind, int> copies;
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomWorkload workload(seed);
    const SchedulerOptions options = workload.options();
    Rig rig(options, options.stages - 1 + workload.between(1, 3));
    if (workload.one_in(2)) rig.guesser = [&](const Scheduler& scheduler) { return workload.guess(scheduler); };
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
    guesses_made += rig.guesses_made;
    guesses_held += rig.guesses_held;
    for (const Step& step : rig.steps) {
      bank_updates += step.bank_updates.size();
      encodings += step.encodings.size();
      for (const OctavoCopy& copy : step.copies) ++copies[copy.kind];
    }
  }
  // The workloads must reach the paths that matter.
  EXPECT_GT(preemptions, 400);
  EXPECT_GT(cached_tokens, 10000);
  EXPECT_GT(guesses_held, 5000);
  EXPECT_GT(guesses_made - guesses_held, 5000);
  EXPECT_GT(bank_updates, 1000);
  EXPECT_GT(encodings, 1000);
  EXPECT_EQ(std::ranges::count_if(copies, [](const auto& kind) { return kind.second > 100; }), 5);
}

}  // namespace
}  // namespace octavo::test
