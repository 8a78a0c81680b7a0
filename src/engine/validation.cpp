#include "engine/validation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace octavo {
namespace {

constexpr int kMaxChoices = 1 << 14;
// Each choice keeps its own copy of the prompt and of the other lists.
constexpr size_t kMaxCopiedEntries = 1 << 24;
constexpr size_t kEntriesPerChoice = 256;  // What else it keeps, in the size of a token.
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 1 << 14;
constexpr size_t kMaxBadWords = 4096;
constexpr size_t kMaxBadWordBytes = 256;
constexpr double kLargestFloat = std::numeric_limits<float>::max();

template <typename Number>
void require(bool holds, const char* field, Number value, std::string_view expected) {
  if (!holds) throw InvalidArgument(field, "{} must be {}, got {}", field, expected, value);
}

void check_token(TokenId token, const char* field, const ModelInfo& model) {
  if (token < 0 || token >= model.vocab_size) {
    throw InvalidArgument(field, "{} has the token id {}, but the vocabulary's ids are 0 to {}", field, token,
                          model.vocab_size - 1);
  }
}

void check_logprobs(std::optional<int> count, const char* field, const ModelInfo& model) {
  if (count && (*count < 0 || *count > model.max_logprobs)) {
    throw InvalidArgument(field, "{} must be from 0 to {} (--max-logprobs), got {}", field, model.max_logprobs, *count);
  }
}

void check_distribution(const SamplingParams& p) {
  require(p.temperature >= 0 && p.temperature <= kLargestFloat, "temperature", p.temperature, "0 or more, and finite");
  require(p.top_k >= -1, "top_k", p.top_k, "at least 1, or 0 or -1 to keep all tokens");
  require(p.top_p > 0 && p.top_p <= 1, "top_p", p.top_p, "above 0 and at most 1");
  require(p.min_p >= 0 && p.min_p <= 1, "min_p", p.min_p, "from 0 to 1");
  require(p.repetition_penalty > 0 && p.repetition_penalty <= kLargestFloat, "repetition_penalty", p.repetition_penalty,
          "above 0, and finite");
  require(std::abs(p.frequency_penalty) <= 2, "frequency_penalty", p.frequency_penalty, "from -2 to 2");
  require(std::abs(p.presence_penalty) <= 2, "presence_penalty", p.presence_penalty, "from -2 to 2");
}

void check_filters(const SamplingParams& params, const ModelInfo& model) {
  if (params.allowed_token_ids) {
    if (params.allowed_token_ids->empty()) {
      throw InvalidArgument("allowed_token_ids", "allowed_token_ids must not be empty");
    }
    for (const TokenId token : *params.allowed_token_ids) check_token(token, "allowed_token_ids", model);
  }
  require(params.bad_words.size() <= kMaxBadWords, "bad_words", params.bad_words.size(),
          format("at most {} strings", kMaxBadWords));
  for (const std::string& word : params.bad_words) {
    require(word.size() <= kMaxBadWordBytes, "bad_words", word.size(),
            format("at most {} bytes each", kMaxBadWordBytes));
    if (word.find_first_not_of(' ') == std::string::npos) {
      throw InvalidArgument("bad_words", "bad_words must not contain a blank string");
    }
  }
}

void check_length(const Request& request, int context) {
  const SamplingParams& params = request.params;
  const int64_t prompt = std::ssize(request.prompt);
  if (prompt == 0) throw InvalidArgument("prompt", "prompt must not be empty");
  if (prompt + (params.max_tokens == 0 ? 0 : 1) > context) {
    throw InvalidArgument("prompt",
                          "This model's maximum context length is {} tokens, but the prompt alone has {} tokens",
                          context, prompt);
  }
  const int64_t most = params.max_tokens.value_or(context - prompt);
  if (prompt + most > context) {
    throw InvalidArgument("max_tokens",
                          "This model's maximum context length is {} tokens, but the prompt has {} and max_tokens is "
                          "{}: at most {} fit",
                          context, prompt, most, context - prompt);
  }
  require(params.min_tokens <= most, "min_tokens", params.min_tokens, format("at most max_tokens, {}", most));
}

// The runs are a processor's work, not the user's, so only their size can be wrong.
void check_images(const Request& request, const ModelInfo& model) {
  if (!request.images.empty() && model.max_images == 0) {
    throw InvalidArgument("prompt", "images are not accepted, because {}", model.why_no_images);
  }
  for (int free = 0; const auto& [image, first, begin, end] : request.images) {
    OCTAVO_CHECK(free <= begin && begin < end && end <= std::ssize(request.prompt));
    OCTAVO_CHECK(first >= 0 && first + end - begin <= std::ssize(image->features));
    free = end;
    if (model.tile.is_mutual && end - begin > model.longest_span) {
      throw InvalidArgument("prompt",
                            "an image's {} tokens must fit in one step, which may score {}: raise "
                            "--max-num-batched-tokens and --max-num-seqs",
                            end - begin, model.longest_span);
    }
  }
}

}  // namespace

void check_params(const SamplingParams& params, const ModelInfo& model) {
  require(params.n >= 1 && params.n <= kMaxChoices, "n", params.n, format("from 1 to {}", kMaxChoices));
  check_distribution(params);
  check_filters(params, model);
  require(params.max_tokens.value_or(0) >= 0, "max_tokens", params.max_tokens.value_or(0), "0 or more");
  require(params.min_tokens >= 0, "min_tokens", params.min_tokens, "0 or more");
  check_logprobs(params.logprobs, "logprobs", model);
  check_logprobs(params.prompt_logprobs, "prompt_logprobs", model);
  for (const auto& [token, bias] : params.logit_bias) {
    check_token(token, "logit_bias", model);
    require(!std::isnan(bias), "logit_bias", bias, "numbers");
  }
  for (const TokenId token : params.stop_token_ids) check_token(token, "stop_token_ids", model);
  require(params.stop.size() <= kMaxStopStrings, "stop", params.stop.size(),
          format("at most {} strings", kMaxStopStrings));
  for (const std::string& stop : params.stop) {
    if (stop.empty()) throw InvalidArgument("stop", "stop must not contain an empty string");
    require(stop.size() <= kMaxStopBytes, "stop", stop.size(), format("at most {} bytes each", kMaxStopBytes));
  }
}

void check_request(const Request& request, const ModelInfo& model) {
  const SamplingParams& params = request.params;
  check_params(params, model);
  check_length(request, model.max_model_len);
  check_images(request, model);
  for (const TokenId token : request.prompt) check_token(token, "prompt", model);
}

void check_total_size(std::span<const Request> requests) {
  size_t copied = 0;
  for (const auto& [prompt, params, priority, cache_salt, images, adapter] : requests) {
    copied += (params.n - 1) * (kEntriesPerChoice + prompt.size() + params.logit_bias.size() +
                                params.stop_token_ids.size() + images.size() * sizeof(ImageRun) / sizeof(TokenId));
    require(copied <= kMaxCopiedEntries, "n", params.n, "smaller for so many prompt tokens");
  }
}

}  // namespace octavo
