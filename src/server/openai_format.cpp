#include "server/openai_format.h"

#include <ctime>

#include "base/random_id.h"

namespace octavo::server {
namespace {

constexpr std::string_view kDone = "data: [DONE]\n\n";

void write_usage(JsonWriter& json, const Usage& usage) {
  json.key("usage").begin_object().field("prompt_tokens", usage.prompt_tokens);
  json.field("total_tokens", usage.prompt_tokens + usage.completion_tokens);
  json.field("completion_tokens", usage.completion_tokens);
  json.key("prompt_tokens_details").begin_object().field("cached_tokens", usage.cached_tokens).end_object();
  json.end_object();
}

}  // namespace

std::string make_id(std::string_view prefix, const Field& request_id) {
  if (!request_id) return random_id(prefix, 32);
  constexpr size_t kLongest = 256;  // Every chunk repeats it.
  const auto id = request_id.as<std::string>();
  if (id.size() > kLongest) request_id.refuse(format("the limit is {} bytes", kLongest));
  return std::string(prefix) + id;
}

OpenAiFormat::OpenAiFormat(const Names& names, const ServedModel& model, const Field& body,
                           const SamplingParams& params)
    : names_(names),
      id_(make_id(names.id_prefix, body["request_id"])),
      created_(std::time(nullptr)),
      model_name_(model.name_in_reply(body["model"])),
      logprobs_(model.engine().tokenizer(), body["return_tokens_as_token_ids"].value_or(false)),
      prompt_top_(params.prompt_logprobs),
      return_token_ids_(body["return_token_ids"].value_or(model.engine().tokenizer() == nullptr)),
      final_usage_(body["stream_options"]["include_usage"].value_or(false)),
      continuous_usage_(body["stream_options"]["continuous_usage_stats"].value_or(false)) {
  if (!body["stream_options"].members().empty() && !body["stream"].value_or(false)) {
    body["stream_options"].refuse("stream is not true");
  }
}

JsonWriter OpenAiFormat::begin(std::string& out, std::string_view object) const {
  JsonWriter json(out);
  json.begin_object().field("id", id_).field("object", object).field("created", created_).field("model", model_name_);
  return json.key("choices").begin_array();
}

JsonWriter OpenAiFormat::begin_response(std::string& out) const { return begin(out, names_.response); }

JsonWriter OpenAiFormat::begin_chunk(std::string& events) const { return begin(events += "data: ", names_.chunk); }

void OpenAiFormat::end_response(JsonWriter& json, const Usage& usage) {
  json.field("service_tier", nullptr);
  write_usage(json, usage);
  json.null_fields({"kv_transfer_params", "ec_transfer_params", "metrics"}).end_object();
}

void OpenAiFormat::end_chunk(JsonWriter& json, std::string& events, const Usage& usage) const {
  if (continuous_usage_) write_usage(json, usage);
  json.end_object();
  events += "\n\n";
}

void OpenAiFormat::append_end(std::string& events, const Usage& usage) {
  if (final_usage_) {
    JsonWriter json = begin_chunk(events);
    write_usage(json.end_array(), usage);
    json.end_object();
    events += "\n\n";
  }
  events += kDone;
}

void OpenAiFormat::append_error(std::string& events, const ApiError& error) {
  events += format("data: {}\n\n{}", error.json(), kDone);
}

void OpenAiFormat::write_finish(JsonWriter& json, const std::optional<Finish>& finish, bool made_calls) {
  if (!finish) return void(json.null_fields({"finish_reason", "stop_reason"}));
  const char* stop = made_calls ? "tool_calls" : "stop";
  json.field("finish_reason", finish->reason == FinishReason::kStop ? stop : name_of(finish->reason))
      .key("stop_reason");
  if (const auto* token = std::get_if<TokenId>(&finish->stop_reason)) {
    json.value(*token);
  } else if (const auto* text = std::get_if<std::string>(&finish->stop_reason)) {
    json.value(*text);
  } else {
    json.value(nullptr);
  }
}

void OpenAiFormat::write_token_ids(JsonWriter& json, const Choice& choice) const {
  if (!return_token_ids_) return void(json.field("token_ids", nullptr));
  json.key("token_ids").begin_array();
  for (const ScoredToken& token : choice.output.tokens) json.value(token.token);
  json.end_array();
}

void OpenAiFormat::write_prompt_token_ids(JsonWriter& json, const Choice& choice) const {
  json.field("prompt_token_ids", return_token_ids_ && choice.first ? std::optional(choice.prompt) : std::nullopt);
}

void OpenAiFormat::write_prompt_logprobs(JsonWriter& json, const Choice& choice) const {
  json.key("prompt_logprobs");
  prompt_top_ ? logprobs_.write_prompt(json, choice.prompt_logprobs, *prompt_top_) : void(json.value(nullptr));
}

}  // namespace octavo::server
