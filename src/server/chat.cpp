// POST /v1/chat/completions

#include <array>
#include <map>

#include "server/chat_request.h"
#include "server/openai_format.h"
#include "server/openai_message.h"
#include "server/openai_request.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

constexpr auto kUnsupported = std::to_array<UnsupportedField>({
    {"audio"},
    {"echo", "false"},
    {"function_call", R"("none")"},
    {"functions", "[]"},
    {"media_io_kwargs", "{}"},
    {"modalities", R"(["text"])"},
    {"prediction"},
    {"return_assistant_tokens_mask", "false"},
    {"return_prompt_text", "false"},
    {"store", "false"},
    {"verbosity"},
    {"web_search_options"},
});

class ChatFormat : public OpenAiFormat {
 public:
  ChatFormat(const ServedModel& model, const Field& body, const SamplingParams& params, parsers::ReplySyntax syntax)
      : OpenAiFormat({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, model, body, params),
        top_(params.logprobs),
        syntax_(std::move(syntax)),
        include_reasoning_(body["include_reasoning"].value_or(true)) {}

  std::string response(std::span<const Choice> choices, const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_response(out);
    for (const Choice& choice : choices) {
      MessageWriter message(syntax_, include_reasoning_);
      message.write_message(json.begin_object().field("index", choice.index).key("message"), choice.output);
      write_details(json, choice, message);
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
    MessageWriter& message = messages_.try_emplace(choice.index, syntax_, include_reasoning_).first->second;
    message.write_delta(json.begin_object().field("index", choice.index).key("delta"), choice.output);
    write_details(json, choice, message);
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

  void write_details(JsonWriter& json, const Choice& choice, const MessageWriter& message) const {
    json.key("logprobs");
    top_ ? logprobs().write_chat(json, choice.output.tokens, *top_) : void(json.value(nullptr));
    write_finish(json, choice.output.finish, message.made_calls());
    write_token_ids(json, choice);
  }

  std::optional<int> top_;
  parsers::ReplySyntax syntax_;
  bool include_reasoning_;
  std::map<size_t, MessageWriter> messages_;  // Of a stream, by choice.
};

std::optional<int> read_logprobs(const Field& body) {
  const int top = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) return top;
  if (top != 0) body["top_logprobs"].refuse("logprobs is not true");
  return std::nullopt;
}

}  // namespace

Job read_chat_completion(const Call& call) {
  const auto& [model, body, stop] = call;
  refuse_unsupported(body, kUnsupported);
  const std::string_view limit_name = body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens";
  const std::optional<int> logprobs = read_logprobs(body);
  auto [request, syntax] = read_chat(call, read_max_tokens(body[limit_name], bool(body["prompt_logprobs"])));
  request.params.logprobs = logprobs;
  Job job{.field_names = {{"prompt", "messages"}, {"logprobs", "top_logprobs"}, {"max_tokens", limit_name}},
          .format = std::make_unique<ChatFormat>(model, body, request.params, std::move(syntax)),
          .stream = body["stream"].value_or(false)};
  job.requests.push_back(std::move(request));
  return job;
}

}  // namespace octavo::server
