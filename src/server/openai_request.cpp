#include "server/openai_request.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "server/constraints.h"

namespace octavo::server {
namespace {

constexpr auto kUnsupported = std::to_array<UnsupportedField>({
    {"best_of", "1"},
    {"ec_transfer_params"},
    {"guided_whitespace_pattern"},
    {"kv_transfer_params"},
    {"length_penalty", "1"},
    {"logits_processors", "[]"},
    {"logprob_token_ids", "[]"},
    {"repetition_detection"},
    {"return_token_offsets", "false"},
    {"routed_experts_prompt_start", "0"},
    {"spaces_between_special_tokens", "true"},
    {"stream_interval", "1"},
    {"thinking_token_budget"},
    {"use_beam_search", "false"},
    {"vllm_xargs", "{}"},
});

void read_logit_bias(const Field& field, std::map<TokenId, double>& biases) {
  for (const auto& [key, bias] : field.members()) {
    TokenId token = 0;
    const char* end = std::to_address(key.end());
    const auto result = std::from_chars(std::to_address(key.begin()), end, token);
    if (result.ec != std::errc() || result.ptr != end) field.refuse(format("'{:.40}' is not a token id", key));
    biases[token] = bias.as<double>();
  }
}

}  // namespace

void refuse_unsupported(const Field& body, std::span<const UnsupportedField> of_route) {
  for (const auto fields : {std::span<const UnsupportedField>(kUnsupported), of_route}) {
    for (const auto& [name, neutral] : fields) {
      const Field field = body[name];
      if (field && !field.equals(neutral)) field.refuse(format("only {} is supported", neutral));
    }
  }
}

SamplingParams read_sampling(const Field& body, const ModelInfo& model) {
  SamplingParams params = model.sampling_defaults;
  body["n"].read(params.n);
  body["temperature"].read(params.temperature);
  body["top_k"].read(params.top_k);
  body["top_p"].read(params.top_p);
  body["min_p"].read(params.min_p);
  body["repetition_penalty"].read(params.repetition_penalty);
  body["frequency_penalty"].read(params.frequency_penalty);
  body["presence_penalty"].read(params.presence_penalty);
  read_logit_bias(body["logit_bias"], params.logit_bias);
  // As in vLLM, -1 asks for no seed.
  if (const Field seed = body["seed"]; !seed.equals("-1")) seed.read(params.seed);
  body["allowed_token_ids"].read(params.allowed_token_ids);
  for (const Field& word : body["bad_words"].items()) params.bad_words.push_back(word.as<std::string>());
  params.structured_outputs = read_structured_outputs(body);
  body["min_tokens"].read(params.min_tokens);
  body["ignore_eos"].read(params.ignore_eos);
  body["stop_token_ids"].read(params.stop_token_ids);
  if (const Field stop = body["stop"]) params.stop = stop.strings();
  body["include_stop_str_in_output"].read(params.include_stop_str_in_output);
  body["skip_special_tokens"].read(params.skip_special_tokens);
  body["prompt_logprobs"].read(params.prompt_logprobs);
  if (params.prompt_logprobs && body["stream"].value_or(false)) {
    body["prompt_logprobs"].refuse("a stream has no place for them");
  }
  return params;
}

std::optional<int> read_max_tokens(const Field& field, bool returns_prompt) {
  if (!field) return std::nullopt;
  const int max_tokens = field.as<int>();
  if (max_tokens == 0 && !returns_prompt) field.refuse("must be at least 1 without echo or prompt_logprobs");
  return max_tokens;
}

std::optional<int> fit_max_tokens(std::optional<int> wanted, size_t prompt_length, const ModelInfo& model) {
  return wanted && std::cmp_less_equal(prompt_length + *wanted, model.max_model_len) ? wanted : std::nullopt;
}

std::string read_cache_salt(const Field& body) {
  constexpr size_t kLongest = 1024;  // Every prompt gets a copy.
  const Field field = body["cache_salt"];
  auto salt = field.value_or<std::string>("");
  if (field && (salt.empty() || salt.size() > kLongest)) field.refuse(format("it must have 1 to {} bytes", kLongest));
  return salt;
}

Truncation::Truncation(const Field& body, int output_tokens, const ModelInfo& model) {
  const auto side = body["truncation_side"].value_or<std::string>("left");
  if (side != "left" && side != "right") body["truncation_side"].refuse(R"(it must be "left" or "right")");
  keeps_end_ = side == "left";

  const Field limit = body["truncate_prompt_tokens"];
  limit.read(limit_);
  if (limit_ == -1) {
    limit_ = std::max(model.max_model_len - std::max(output_tokens, 0), 1);
  } else if (limit_ && (*limit_ < 1 || *limit_ > model.max_model_len)) {
    limit.refuse(format("it must be -1, or from 1 to the context's {} tokens", model.max_model_len));
  }
}

bool Truncation::apply(std::vector<TokenId>& prompt) const {
  if (!limit_ || std::ssize(prompt) <= *limit_) return false;
  if (keeps_end_) prompt.erase(prompt.begin(), prompt.end() - *limit_);
  prompt.resize(*limit_);
  return true;
}

}  // namespace octavo::server
