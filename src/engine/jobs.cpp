#include "engine/jobs.h"

#include <algorithm>
#include <limits>

#include "base/entropy.h"
#include "base/hash.h"

namespace octavo {
namespace {

// These two are vLLM's.
constexpr double kLowestTemperature = 1e-5;
constexpr double kLargestBias = 100;

std::vector<TokenId> sorted_union(std::vector<TokenId> tokens, const std::vector<TokenId>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

float positive_float(double value) { return std::max(static_cast<float>(value), std::numeric_limits<float>::min()); }

SamplingRules make_rules(const Request& request, const ModelInfo& model, bool has_filters) {
  const SamplingParams& params = request.params;
  SamplingRules rules = {{
      .temperature = params.temperature < kLowestTemperature ? 0 : static_cast<float>(params.temperature),
      .min_p = static_cast<float>(params.min_p),
      .top_k = params.top_k < model.vocab_size ? std::max(params.top_k, 0) : 0,
      .top_p = positive_float(params.top_p),
      .repetition_penalty = positive_float(params.repetition_penalty),
      .frequency_penalty = static_cast<float>(params.frequency_penalty),
      .presence_penalty = static_cast<float>(params.presence_penalty),
      .suppress_until = static_cast<int32_t>(request.prompt.size()) + params.min_tokens,
  }};
  for (const auto& [token, bias] : params.logit_bias) {
    rules.biases.push_back({token, static_cast<float>(std::clamp(bias, -kLargestBias, kLargestBias))});
  }
  if (params.min_tokens > 0 && !has_filters) rules.suppressed = ending_tokens(params, model);
  return rules;
}

// Pages are known by hashes that start from a scope. So a reset only has to change the scopes: the
// old pages can no longer be found, and are evicted like any that go unused.
//
// Without prefix caching a request has a scope of its own, if its choices can share their prompt or
// its pages can wait on the host while it is preempted.
std::optional<Digest> cache_scope(const Request& request, SequenceId first_id, const CachePolicy& policy) {
  if (!policy.shares_prefixes && request.params.n == 1 && !policy.has_host_pages) return std::nullopt;
  // The label keeps a salt from spelling out a page, whose hash would then start another chain.
  constexpr std::string_view kLabel = "the scope of a request, not a page";
  const uint64_t generation = policy.shares_prefixes ? policy.resets : first_id;
  const Digest adapter = request.adapter ? request.adapter->digest : Digest{};
  return sha256({std::as_bytes(std::span(kLabel)), std::as_bytes(std::span(&generation, 1)),
                 std::as_bytes(std::span(adapter)), std::as_bytes(std::span(request.cache_salt))});
}

// A prompt with images is never sparse.
std::vector<Indivisible> find_indivisible(const Request& request, const ModelInfo& model) {
  if (request.images.empty()) return model.sparse_chunks.of_prompt(static_cast<int>(request.prompt.size()));
  std::vector<Indivisible> spans;
  for (const ImageRun& run : request.images) {
    if (model.tile.is_mutual) spans.push_back({run.begin, run.end});
  }
  return spans;
}

}  // namespace

std::vector<TokenId> ending_tokens(const SamplingParams& params, const ModelInfo& model) {
  return sorted_union(params.stop_token_ids, model.eos_tokens);
}

std::vector<Job> make_jobs(const Request& request, const ModelInfo& model, SequenceId first_id,
                           const CachePolicy& policy, bool has_filters) {
  const SamplingParams& params = request.params;
  const int room = model.max_model_len - static_cast<int>(request.prompt.size());
  const Job common = {
      .priority = request.priority,
      .prompt = request.prompt,
      .indivisible = find_indivisible(request, model),
      .cache_scope = cache_scope(request, first_id, policy),
      .sampling = make_rules(request, model, has_filters),
      .max_tokens = std::max(1, params.max_tokens.value_or(room)),
      .stop_tokens = sorted_union(params.stop_token_ids, params.ignore_eos ? std::vector<TokenId>{} : model.eos_tokens),
      .logprobs = params.logprobs.value_or(OCTAVO_NONE),
      .images = request.images,
      .adapter = request.adapter,
  };
  const uint64_t seed = params.seed ? *params.seed : random_bits();
  std::vector<Job> jobs(params.n, common);
  for (int choice = 0; choice < params.n; ++choice) {
    jobs[choice].id = first_id + choice;
    jobs[choice].sampling.settings.noise_key = scramble(scramble(seed) + choice);
  }
  jobs.front().prompt_logprobs = params.prompt_logprobs.value_or(OCTAVO_NONE);
  return jobs;
}

}  // namespace octavo
