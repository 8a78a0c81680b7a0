#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "step/adapter.h"
#include "step/image.h"
#include "text/grammar/spec.h"

namespace octavo {

// vLLM's names and meanings. Start from ModelInfo::sampling_defaults.
struct SamplingParams {
  int n = 1;
  double temperature = 1;
  int top_k = 0;  // 0 and -1 keep all.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  double frequency_penalty = 0;
  double presence_penalty = 0;
  std::map<TokenId, double> logit_bias;
  std::optional<uint64_t> seed;
  std::optional<std::vector<TokenId>> allowed_token_ids;
  std::vector<std::string> bad_words;
  std::optional<StructuredOutputs> structured_outputs;

  // Unset, the rest of the context. 0 generates nothing, but still scores the prompt if asked.
  std::optional<int> max_tokens;
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<TokenId> stop_token_ids;
  std::vector<std::string> stop;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  std::vector<TokenId> kept_special_tokens;  // In the text all the same, for a parser of it.

  // If set, tokens come with their logprob, and with this many of the likeliest ones.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
};

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams params;
  int priority = 0;        // Lower goes first. Needs the scheduling policy "priority".
  std::string cache_salt;  // Only requests with the same one share cached prefixes.
  // In the prompt's order. Where tiles are mutual, each run has one tile.
  std::vector<ImageRun> images;
  std::shared_ptr<const Adapter> adapter;  // From Engine::read_adapter, or null.
};

}  // namespace octavo
