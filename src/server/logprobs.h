// The three shapes that logprobs take in replies.

#pragma once

#include <span>
#include <string>

#include "server/json_writer.h"
#include "step/logprobs.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::server {

// A token of a completion's text.
struct PlacedToken {
  TokenId token = 0;
  const ScoredToken* score = nullptr;  // Null for the first of a prompt.
  int text_offset = 0;
};

// `top` is how many of the likeliest tokens to show at each place.
class LogprobWriter {
 public:
  // Without a tokenizer, or if asked, a token is spelled as in "token_id:7".
  LogprobWriter(const Tokenizer* tokenizer, bool tokens_as_ids)
      : tokenizer_(tokenizer), tokens_as_ids_(tokens_as_ids || tokenizer == nullptr) {}

  void write_completion(JsonWriter& json, std::span<const PlacedToken> tokens, int top) const;
  void write_chat(JsonWriter& json, std::span<const ScoredToken> tokens, int top) const;
  void write_prompt(JsonWriter& json, std::span<const ScoredToken> all_but_first, int top) const;

 private:
  std::string decode(TokenId token) const;
  std::string spell(TokenId token) const;
  void write_alternatives(JsonWriter& json, const ScoredToken& token, int top) const;
  void write_chat_fields(JsonWriter& json, const Logprob& entry) const;
  void write_prompt_entry(JsonWriter& json, const Logprob& entry, int rank) const;

  const Tokenizer* tokenizer_;
  bool tokens_as_ids_;
};

}  // namespace octavo::server
