#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "step/logprobs.h"

namespace octavo {

enum class FinishReason : uint8_t { kStop, kLength, kAbort };

constexpr const char* name_of(FinishReason reason) {
  return reason == FinishReason::kStop ? "stop" : reason == FinishReason::kLength ? "length" : "abort";
}

struct Finish {
  FinishReason reason = FinishReason::kStop;
  // The request's stop token or string that matched. Nothing for the model's own end of sequence.
  std::variant<std::monostate, TokenId, std::string> stop_reason;
};

struct PromptResult {
  int cached_tokens = 0;
  std::vector<ScoredToken> logprobs;  // If asked for: of every token but the first, or of none after an abort.
};

// What one of a request's n choices has added since the last poll.
struct ChoiceDelta {
  int index = 0;
  std::vector<ScoredToken> tokens;
  // Valid UTF-8; empty without a tokenizer. It lags the tokens while a character or a stop string
  // is incomplete.
  std::string text;
  // For each token, how many characters of the choice's text came before it.
  std::vector<int> text_offsets;
  std::optional<Finish> finish;
};

struct Update {
  std::optional<PromptResult> prompt;  // Comes once, with or before the first delta.
  std::vector<ChoiceDelta> choices;
};

}  // namespace octavo
