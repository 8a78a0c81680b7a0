#include "engine/speculation_options.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/join.h"
#include "checkpoint/config.h"

namespace octavo {
namespace {

constexpr int kUsualTokens = 4;
constexpr int kMostTokens = 32;
constexpr Ngrams kUsualNgrams = {.shortest = 2, .longest = 5};
constexpr int kLongestNgram = 64;
// Larger batches are bound by arithmetic, and every guess then costs as much as a token.
constexpr int kUsualStreams = 32;

constexpr auto kKeys = std::to_array<std::string_view>({"method", "model", "num_speculative_tokens",
                                                        "prompt_lookup_min", "prompt_lookup_max", "revision",
                                                        "quantization", "disable_by_batch_size", "adaptive"});
// These tune vLLM, and change no reply.
constexpr auto kIgnoredKeys =
    std::to_array<std::string_view>({"draft_tensor_parallel_size", "max_model_len", "enforce_eager",
                                     "disable_padded_drafter_batch", "disable_logprobs"});

int read_count(const Config& config, const char* key, int fallback, int most) {
  const int count = config.size(key, fallback);
  if (count > most) config.refuse(key, format("it may be {} at most", most));
  return count;
}

Ngrams read_ngrams(const Config& config) {
  const int longest = read_count(
      config, "prompt_lookup_max",
      std::max(kUsualNgrams.longest, read_count(config, "prompt_lookup_min", 1, kLongestNgram)), kLongestNgram);
  return {read_count(config, "prompt_lookup_min", std::min(kUsualNgrams.shortest, longest), longest), longest};
}

// The draft model, or nothing for n-grams.
std::string choose_model(const std::string& method, const std::string& model) {
  const bool names_ngrams = model == "ngram" || model == "[ngram]";
  if (!method.empty() && method != "ngram" && method != "draft_model") {
    throw LoadError("the speculative method is '{}', but only ngram and draft_model are supported", method);
  }
  if (method == "ngram" || (method.empty() && names_ngrams)) {
    if (!model.empty() && !names_ngrams)
      throw LoadError("the speculative method ngram takes no model, but got {}", model);
    return "";
  }
  if (model.empty()) throw LoadError("speculation needs the method ngram, or a draft model");
  return model;
}

SpeculationOptions read(const Config& config, const EngineOptions& options) {
  for (const std::string& key : config.keys()) {
    if (std::ranges::count(kKeys, key) + std::ranges::count(kIgnoredKeys, key) == 0) {
      config.refuse(key, format("the supported keys are {}", join(kKeys, ", ")));
    }
  }
  const auto check_once = [&](const char* key, const char* flag, bool has_flag) {
    if (has_flag && config.has(key)) config.refuse(key, format("{} is given too", flag));
  };
  check_once("method", "--spec-method", !options.spec_method.empty());
  check_once("model", "--spec-model", !options.spec_model.empty());
  check_once("num_speculative_tokens", "--spec-tokens", options.spec_tokens.has_value());
  if (options.spec_tokens && (*options.spec_tokens < 1 || *options.spec_tokens > kMostTokens)) {
    throw LoadError("--spec-tokens must be from 1 to {}, not {}", kMostTokens, *options.spec_tokens);
  }
  return {
      .model = choose_model(config.get("method", options.spec_method), config.get("model", options.spec_model)),
      .revision = config.get<std::string>("revision", ""),
      .quantization = config.get<std::string>("quantization", ""),
      .ngrams = read_ngrams(config),
      .tokens = read_count(config, "num_speculative_tokens", options.spec_tokens.value_or(kUsualTokens), kMostTokens),
      .most_streams = config.size("disable_by_batch_size", kUsualStreams),
      .is_adaptive = config.get("adaptive", true),
  };
}

}  // namespace

std::optional<SpeculationOptions> read_speculation(const EngineOptions& options) try {
  const Config config = Config::parse(options.speculative_config, "--speculative-config");
  if (config.keys().empty() && options.spec_method.empty() && options.spec_model.empty() && !options.spec_tokens) {
    return std::nullopt;
  }
  return read(config, options);
} catch (const LoadError& error) {
  throw InvalidArgument("speculative_config", "{}", error.what());
}

}  // namespace octavo
