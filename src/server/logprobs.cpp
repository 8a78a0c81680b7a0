#include "server/logprobs.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/format.h"
#include "text/tokenizer/detokenizer.h"

namespace octavo::server {
namespace {

// JSON has no infinity. Widening is exact, so the text reads back as the same float or double.
double printable(float logprob) { return std::isinf(logprob) ? -9999.0 : logprob; }

std::span<const Logprob> likeliest(const ScoredToken& token, int top) {
  return std::span(token.top).first(std::min<size_t>(top, token.top.size()));
}

}  // namespace

// As it reads in the middle of a text, with its leading space.
std::string LogprobWriter::decode(TokenId token) const {
  Detokenizer detokenizer(*tokenizer_, {&token, 1}, false);
  const std::string text = detokenizer.push(token);
  return text + detokenizer.finish();
}

std::string LogprobWriter::spell(TokenId token) const {
  return tokens_as_ids_ ? format("token_id:{}", token) : decode(token);
}

void LogprobWriter::write_completion(JsonWriter& json, std::span<const PlacedToken> tokens, int top) const {
  json.begin_object().key("text_offset").begin_array();
  for (const PlacedToken& token : tokens) json.value(token.text_offset);
  json.end_array().key("token_logprobs").begin_array();
  for (const PlacedToken& token : tokens) {
    token.score == nullptr ? json.value(nullptr) : json.value(printable(token.score->logprob));
  }
  json.end_array().key("tokens").begin_array();
  for (const PlacedToken& token : tokens) json.value(spell(token.token));
  json.end_array().key("top_logprobs").begin_array();
  for (const PlacedToken& token : tokens) {
    token.score == nullptr ? void(json.value(nullptr)) : write_alternatives(json, *token.score, top);
  }
  json.end_array().end_object();
}

// Parts of characters all read as U+FFFD, and an object has room for only the first of them.
void LogprobWriter::write_alternatives(JsonWriter& json, const ScoredToken& token, int top) const {
  std::unordered_set<std::string> keys;
  const auto write = [&](const Logprob& entry) {
    const auto [key, is_new] = keys.insert(spell(entry.token));
    if (is_new) json.field(*key, printable(entry.logprob));
  };
  json.begin_object();
  write({token.token, token.logprob});
  std::ranges::for_each(likeliest(token, top), write);
  json.end_object();
}

void LogprobWriter::write_chat(JsonWriter& json, std::span<const ScoredToken> tokens, int top) const {
  json.begin_object().key("content").begin_array();
  for (const ScoredToken& token : tokens) {
    write_chat_fields(json.begin_object(), {token.token, token.logprob});
    json.key("top_logprobs").begin_array();
    for (const Logprob& entry : likeliest(token, top)) {
      write_chat_fields(json.begin_object(), entry);
      json.end_object();
    }
    json.end_array().end_object();
  }
  json.end_array().field("refusal", nullptr).end_object();
}

void LogprobWriter::write_chat_fields(JsonWriter& json, const Logprob& entry) const {
  json.field("token", spell(entry.token)).field("logprob", printable(entry.logprob)).key("bytes").begin_array();
  for (const char byte : tokenizer_->token_bytes(entry.token)) json.value(static_cast<uint8_t>(byte));
  json.end_array();
}

void LogprobWriter::write_prompt(JsonWriter& json, std::span<const ScoredToken> all_but_first, int top) const {
  json.begin_array().value(nullptr);
  for (const ScoredToken& token : all_but_first) {
    write_prompt_entry(json.begin_object(), {token.token, token.logprob}, token.rank);
    int rank = 0;
    for (const Logprob& entry : likeliest(token, top)) {
      ++rank;
      if (entry.token != token.token) write_prompt_entry(json, entry, rank);
    }
    json.end_object();
  }
  json.end_array();
}

void LogprobWriter::write_prompt_entry(JsonWriter& json, const Logprob& entry, int rank) const {
  json.key(std::to_string(entry.token)).begin_object().field("logprob", printable(entry.logprob)).field("rank", rank);
  json.field("decoded_token", tokenizer_ == nullptr ? std::nullopt : std::optional(decode(entry.token))).end_object();
}

}  // namespace octavo::server
