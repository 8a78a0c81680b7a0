// POST /v1/chat/completions

#include <array>

#include "server/conversation.h"
#include "server/openai_format.h"
#include "server/openai_request.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

constexpr auto kUnsupported = std::to_array<UnsupportedField>({
    {"audio"},
    {"echo", "false"},
    {"function_call", R"("none")"},
    {"functions", "[]"},
    {"include_reasoning", "true"},
    {"media_io_kwargs", "{}"},
    {"mm_processor_kwargs", "{}"},
    {"modalities", R"(["text"])"},
    {"prediction"},
    {"reasoning_effort"},
    {"return_assistant_tokens_mask", "false"},
    {"return_prompt_text", "false"},
    {"store", "false"},
    {"tools", "[]"},
    {"verbosity"},
    {"web_search_options"},
});

class ChatFormat : public OpenAiFormat {
 public:
  ChatFormat(const ServedModel& model, const Field& body, const SamplingParams& params)
      : OpenAiFormat({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, model, body, params),
        top_(params.logprobs) {}

  std::string response(std::span<const Choice> choices, const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_response(out);
    for (const Choice& choice : choices) {
      json.begin_object().field("index", choice.index).key("message").begin_object();
      json.field("role", "assistant").field("content", choice.output.text);
      json.null_fields({"refusal", "annotations", "audio", "function_call", "reasoning"});
      json.key("tool_calls").begin_array().end_array().end_object();
      write_details(json, choice);
      json.field("routed_experts", nullptr).end_object();
    }
    write_prompt_logprobs(json.end_array(), choices.front());
    write_prompt_token_ids(json, choices.front());
    end_response(json.field("prompt_text", nullptr), usage);
    return out;
  }

  void append_piece(std::string& events, const Choice& choice) override {
    if (choice.first) append_role(events, choice);
    JsonWriter json = begin_chunk(events);
    json.begin_object().field("index", choice.index);
    json.key("delta").begin_object().field("content", choice.output.text).end_object();
    write_details(json, choice);
    end_chunk(json.end_object().end_array(), events, choice.usage);
  }

 private:
  void append_role(std::string& events, const Choice& choice) const {
    JsonWriter json = begin_chunk(events);
    json.begin_object().field("index", choice.index);
    json.key("delta").begin_object().field("role", "assistant").field("content", "").end_object();
    json.null_fields({"logprobs", "finish_reason"}).end_object().end_array();
    write_prompt_token_ids(json, choice);
    end_chunk(json, events, {choice.usage.prompt_tokens, choice.usage.cached_tokens});
  }

  void write_details(JsonWriter& json, const Choice& choice) const {
    json.key("logprobs");
    top_ ? logprobs().write_chat(json, choice.output.tokens, *top_) : void(json.value(nullptr));
    write_finish(json, choice.output.finish);
    write_token_ids(json, choice);
  }

  std::optional<int> top_;
};

std::optional<int> read_logprobs(const Field& body) {
  const int top = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) return top;
  if (top != 0) body["top_logprobs"].refuse("logprobs is not true");
  return std::nullopt;
}

}  // namespace

Job read_chat_completion(const ServedModel& model, const Field& body) {
  refuse_unsupported(body, kUnsupported);
  if (const Field choice = body["tool_choice"]; choice && !choice.equals(R"("none")") && !choice.equals(R"("auto")")) {
    choice.refuse("tools are not supported");
  }
  const ModelInfo& info = model.engine().info();
  const std::string_view limit_name = body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens";

  SamplingParams params = read_sampling(body, info);
  params.logprobs = read_logprobs(body);
  const std::optional<int> max_tokens = read_max_tokens(body[limit_name], params.prompt_logprobs.has_value());
  Job job{.field_names = {{"prompt", "messages"}, {"logprobs", "top_logprobs"}, {"max_tokens", limit_name}},
          .format = std::make_unique<ChatFormat>(model, body, params),
          .stream = body["stream"].value_or(false)};

  std::vector<TokenId> prompt = conversation_prompt(model, body);
  params.max_tokens = max_tokens ? max_tokens : fit_max_tokens(params.max_tokens, prompt.size(), info);
  job.requests.push_back({std::move(prompt), std::move(params), body["priority"].value_or(0)});
  return job;
}

}  // namespace octavo::server
