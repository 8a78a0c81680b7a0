// POST /tokenize and /detokenize

#include <algorithm>

#include "server/conversation.h"
#include "server/json_writer.h"
#include "server/routes.h"

namespace octavo::server {

HttpResponse tokenize(const Call& call) {
  const auto& [model, body, stop] = call;
  const Field prompt = body["prompt"];
  if (prompt && body["messages"]) prompt.refuse("messages are given too");
  const Tokenizer& tokenizer = model.tokenizer_for(body["messages"] ? body["messages"] : prompt);
  const std::vector<TokenId> tokens =
      body["messages"] ? read_conversation(call).prompt.tokens
                       : tokenizer.encode(prompt.as<std::string>(), body["add_special_tokens"].value_or(true));

  HttpResponse response;
  JsonWriter json(response.body);
  json.begin_object().field("count", tokens.size()).field("max_model_len", model.engine().info().max_model_len);
  json.field("tokens", tokens).key("token_strs");
  if (body["return_token_strs"].value_or(false)) {
    json.begin_array();
    for (const TokenId token : tokens) json.value(tokenizer.token_name(token));
    json.end_array();
  } else {
    json.value(nullptr);
  }
  json.end_object();
  return response;
}

HttpResponse detokenize(const Call& call) {
  const auto& [model, body, stop] = call;
  const Field field = body["tokens"];
  const Tokenizer& tokenizer = model.tokenizer_for(field);
  const auto tokens = field.as<std::vector<TokenId>>();
  // Either may have ids that the other lacks.
  const int size = std::max(tokenizer.size(), model.engine().info().vocab_size);
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] < 0 || tokens[i] >= size) field.item(i).refuse(format("token ids are from 0 to {}", size - 1));
  }

  HttpResponse response;
  JsonWriter(response.body).begin_object().field("prompt", tokenizer.decode(tokens, false)).end_object();
  return response;
}

}  // namespace octavo::server
