#include "engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <random>
#include <set>
#include <thread>

#include "base/error.h"
#include "engine/memory_plan.h"
#include "engine/metrics.h"
#include "engine/stop_matcher.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace octavo {
namespace {

using test::throws;

constexpr uint64_t kGiB = 1 << 30;

TEST(StopMatcher, AgreesWithAPlainSearchHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const auto word = [&](size_t length) {
    std::string text(length, 'a');
    for (char& letter : text) letter += static_cast<char>(random() % 2);
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> strings = {word(3 + random() % 5), word(3 + random() % 5)};
    const std::string text = word(30);
    size_t end = 0;
    size_t length = 0;
    while (length == 0 && end < text.size()) {
      const std::string start = text.substr(0, ++end);
      for (const std::string& stop : strings) length = start.ends_with(stop) ? std::max(length, stop.size()) : length;
    }

    const bool include_match = round % 2 == 0;
    const StopStrings stops(strings);
    StopMatcher matcher(stops, include_match);
    std::string out;
    const std::string* match = nullptr;
    for (size_t from = 0, count = 0; match == nullptr && from < text.size(); from += count) {
      count = random() % 4;
      match = matcher.push(text.substr(from, count), true, out);
    }
    matcher.finish(out);
    ASSERT_EQ(out, text.substr(0, include_match ? end : end - length));
    ASSERT_EQ(match == nullptr ? 0 : match->size(), length);
  }
}

TEST(StopMatcher, HoldsBackOnlyWhatMayMatchAndPassesOverWhileUnarmed) {
  const std::vector<std::string> strings = {"END"};
  const StopStrings stops(strings);
  StopMatcher matcher(stops, false);
  std::string out;
  EXPECT_EQ(matcher.push("END, EN", false, out), nullptr);
  EXPECT_EQ(out, "END, ");
  EXPECT_EQ(matcher.push("D.", true, out), strings.data());
  EXPECT_EQ(out, "END, ");
}

Survey card_for(const CacheSpec& cache = {.groups = {CacheGroup::full_attention()}}) {
  return {.device = {.name = "a card", .total_bytes = 80 * kGiB, .free_bytes = 79 * kGiB},
          .limits = {.slots = 1024, .tokens = 8192, .positions = 131072, .page_size = 64},
          .footprint = {.weight_bytes = 15 * kGiB,
                        .workspace_bytes = kGiB,
                        .page_bytes = 8 << 20,
                        .state_pages = cache.state_pages},
          .cache_groups = cache.groups};
}

MemoryPlan plan_for(const EngineOptions& options, const Survey& card = card_for()) {
  return plan_memory(options, std::vector{card});
}

TEST(MemoryPlan, FollowsTheRankWithTheLeastRoomAndTheLargestState) {
  std::vector ranks(3, card_for());
  ranks[1].footprint.weight_bytes += kGiB;
  ranks[2].footprint.state_pages = 5;
  const MemoryPlan plan = plan_memory({}, ranks);
  EXPECT_EQ(plan.cache.pages, plan_for({}).cache.pages - 128);
  EXPECT_EQ(plan.cache.state_pages, 5);
}

TEST(MemoryPlan, GivesTheCacheWhatTheModelLeavesOfTheBudget) {
  EXPECT_EQ(plan_for({.gpu_memory_utilization = 0.5}).cache.pages, 23.25 * 128);
  EXPECT_EQ(plan_for({.kv_cache_memory_bytes = 20 * kGiB}).cache.pages, 20 * 128);
  EXPECT_EQ(plan_for({.num_gpu_blocks_override = 10}).longest_context, 640);
  EXPECT_FALSE(plan_for({.num_gpu_blocks_override = 10}).refusal);
}

TEST(MemoryPlan, CountsAWindowAndAStateAsWhatTheyHold) {
  const CacheSpec cache = {.groups = {CacheGroup::full_attention(), CacheGroup::sliding_window(1024)},
                           .state_pages = 10};
  EXPECT_EQ(plan_for({.num_gpu_blocks_override = 1000}, card_for(cache)).longest_context, (1000 - 20 - 145) * 64);
}

TEST(MemoryPlan, ItsRemediesWork) {
  EXPECT_TRUE(throws<InvalidArgument>(
      [&] { plan_for({.max_model_len = 131072, .gpu_memory_utilization = 0.25}).require_fit(); },
      "lower --max-model-len to 26624 or raise --gpu-memory-utilization to 0.41"));
  EXPECT_FALSE(plan_for({.max_model_len = 131072, .gpu_memory_utilization = 0.41}).refusal);
  EXPECT_TRUE(plan_for({.max_model_len = 131072, .gpu_memory_utilization = 0.40}).refusal);
  EXPECT_TRUE(throws<InvalidArgument>([&] { plan_for({.kv_cache_memory_bytes = 70 * kGiB}).require_fit(); },
                                      "no room for a cache of 70.00 GiB: lower --kv-cache-memory-bytes"));
}

class TinyEngine : public testing::Test {
 protected:
  TinyEngine() {
    folder.write("config.json",
                 R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "vocab_size": 100,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 256, "eos_token_id": 2})");
  }

  static std::vector<TokenId> finish(Generation& generation, Finish* how = nullptr) {
    std::vector<TokenId> tokens;
    while (!generation.finished()) {
      for (const ChoiceDelta& delta : generation.wait().choices) {
        for (const ScoredToken& token : delta.tokens) tokens.push_back(token.token);
        if (how != nullptr && delta.finish) *how = *delta.finish;
      }
    }
    return tokens;
  }

  static std::vector<TokenId> generate(Engine& engine, const Request& request, Finish* how = nullptr) {
    return finish(engine.submit({request}).front(), how);
  }

  static void wait_until_idle(const Engine& engine) {
    while (engine.stats().waiting + engine.stats().pages_in_use > 0) std::this_thread::yield();
  }

  test::Scratch folder;
  EngineOptions options = {
      .model = folder.path(), .device = "cpu", .load_format = "dummy", .skip_tokenizer_init = true};
};

TEST_F(TinyEngine, FilteredChoicesGetWhatTheyGetAloneEvenWhenPreempted) {
  options.num_gpu_blocks_override = 12;
  Engine engine(options);
  std::vector<Request> requests;
  for (TokenId i = 0; i < 12; ++i) {
    Request& request = requests.emplace_back(Request{.prompt = std::vector<TokenId>(5 + i, i)});
    request.params = {.seed = i, .max_tokens = 40, .ignore_eos = true};
    if (i % 3 != 0) request.params.allowed_token_ids = {i, 50, 99};
  }
  std::vector<Generation> together = engine.submit(requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::vector<TokenId> tokens = finish(together[i]);
    EXPECT_EQ(tokens, generate(engine, requests[i]));
    if (const auto& allowed = requests[i].params.allowed_token_ids) {
      EXPECT_EQ(std::set(tokens.begin(), tokens.end()), std::set(allowed->begin(), allowed->end()));
    }
  }
  EXPECT_GT(engine.stats().preemptions, 0U);
}

TEST_F(TinyEngine, MinTokensYieldsToAFilterThatLeavesOnlyTheEnd) {
  Engine engine(options);
  Request request = {.prompt = {7}, .params = {.temperature = 0, .logit_bias = {{2, 100}}, .min_tokens = 3}};
  request.params.allowed_token_ids = {2, 9};
  EXPECT_EQ(generate(engine, request), (std::vector<TokenId>{9, 9, 9, 2}));
  request.params.allowed_token_ids = {2};
  EXPECT_EQ(generate(engine, request), std::vector<TokenId>{2});
}

TEST_F(TinyEngine, ADeadEndFinishesWithLengthAndItsDrawIsNotCounted) {
  folder.write("tokenizer.json", R"({"decoder": {"type": "Fuse"},
      "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, " ": 1, "$": 2}}})");
  options.skip_tokenizer_init = false;
  Engine engine(options);
  // Only "a" is allowed, and the word forbids it the third time, or the first.
  for (const auto& [word, length] : {std::pair{"aaa", 2}, {"a", 0}}) {
    Request request = {.prompt = {1}};
    request.params.allowed_token_ids = std::vector<TokenId>{0};
    request.params.bad_words = {word};
    Finish how = {FinishReason::kStop};
    EXPECT_EQ(generate(engine, request, &how), std::vector<TokenId>(length, 0));
    EXPECT_EQ(how.reason, FinishReason::kLength);
  }
  const Metrics& metrics = engine.metrics();
  EXPECT_EQ(metrics.reached_length, 2U);
  EXPECT_EQ(metrics.generation_tokens, 2U);
  EXPECT_EQ(metrics.output_length.sum(), 2);
  wait_until_idle(engine);
}

TEST_F(TinyEngine, EndsAtTheEndOfSequenceButNotBeforeMinTokens) {
  Engine engine(options);
  Request request = {{5, 6}, {.temperature = 0, .logit_bias = {{2, 100}, {7, 50}}}};
  Finish how;
  EXPECT_EQ(generate(engine, request, &how), std::vector({2}));
  EXPECT_TRUE(how.reason == FinishReason::kStop && how.stop_reason.index() == 0);

  request.params.min_tokens = 3;
  EXPECT_EQ(generate(engine, request), std::vector({7, 7, 7, 2}));

  request.params.ignore_eos = true;
  EXPECT_EQ(generate(engine, request, &how).size(), 254);
  EXPECT_EQ(how.reason, FinishReason::kLength);

  request.params.stop_token_ids = {2};
  EXPECT_EQ(generate(engine, request, &how).size(), 4);
  EXPECT_EQ(std::get<TokenId>(how.stop_reason), 2);
}

TEST_F(TinyEngine, TakesItsDefaultsFromTheGenerationConfig) {
  folder.write("generation_config.json", R"({"eos_token_id": [3, 4, 500], "temperature": 0.6, "top_k": 20})");
  const Engine engine(options);
  EXPECT_EQ(engine.info().eos_tokens, std::vector({3, 4}));
  EXPECT_EQ(engine.info().sampling_defaults.temperature, 0.6);
  EXPECT_EQ(engine.info().sampling_defaults.top_k, 20);

  folder.write("generation_config.json", R"({"top_p": 7})");
  EXPECT_TRUE(throws<LoadError>([&] { Engine{options}; }, "generation_config.json: top_p must be"));
}

TEST_F(TinyEngine, RefusesABatchWithABadRequestAndNamesItsField) {
  Engine engine(options);
  const std::vector<std::pair<const char*, Request>> cases = {
      {"prompt", {{}}},
      {"prompt", {{100}}},
      {"prompt", {std::vector<TokenId>(256)}},
      {"max_tokens", {{1}, {.max_tokens = 256}}},
      {"max_tokens", {{1}, {.max_tokens = INT32_MAX}}},
      {"min_tokens", {{1}, {.max_tokens = 2, .min_tokens = 3}}},
      {"n", {{1}, {.n = 0}}},
      {"temperature", {{1}, {.temperature = NAN}}},
      {"top_p", {{1}, {.top_p = 0}}},
      {"logit_bias", {{1}, {.logit_bias = {{-1, 1}}}}},
      {"stop_token_ids", {{1}, {.stop_token_ids = {100}}}},
      {"stop", {{1}, {.stop = {"needs a tokenizer"}}}},
      {"logprobs", {{1}, {.logprobs = 21}}},
      {"priority", {{1}, {}, 1}},
  };
  for (const auto& [field, request] : cases) {
    try {
      engine.submit({Request{{1}}, request});
      ADD_FAILURE() << field;
    } catch (const InvalidArgument& error) {
      EXPECT_EQ(error.field(), field);
    }
  }
  const std::vector<Request> many(10, {{1}, {.n = 10000}});
  EXPECT_TRUE(throws<InvalidArgument>([&] { engine.submit(many); }, "n must be smaller"));
  EXPECT_EQ(engine.stats().steps, 0);
}

TEST_F(TinyEngine, ScoresAPromptThatFillsTheContext) {
  Engine engine(options);
  auto generations = engine.submit({{std::vector<TokenId>(256, 9), {.n = 2, .max_tokens = 0, .prompt_logprobs = 1}}});
  EXPECT_EQ(generations[0].wait().prompt.value().logprobs.size(), 255);
  EXPECT_TRUE(finish(generations[0]).empty());
}

TEST_F(TinyEngine, ServesManyThreadsThatAbandonSomeRequests) {
  options.num_gpu_blocks_override = 8;
  options.block_size = 16;
  Engine engine(options);
  const Request request = {{1, 3, 5}, {.seed = 7, .max_tokens = 60, .ignore_eos = true}};
  const std::vector<TokenId> alone = generate(engine, request);

  std::atomic<int> wakings = 0;
  const auto client = [&] {
    for (int round = 0; round < 3; ++round) {
      auto generations = engine.submit({request, request, request}, [&](size_t) { ++wakings; });
      generations.pop_back();
      EXPECT_EQ(finish(generations[0]), alone);
    }
  };
  {
    std::vector<std::jthread> clients(4);
    for (std::jthread& thread : clients) thread = std::jthread(client);
  }
  wait_until_idle(engine);
  EXPECT_GE(wakings, 12);
  EXPECT_FALSE(engine.failure());
}

}  // namespace
}  // namespace octavo
