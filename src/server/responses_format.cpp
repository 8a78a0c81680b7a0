#include "server/responses_format.h"

#include <algorithm>
#include <ctime>

#include "base/utf8.h"
#include "server/block_format.h"
#include "server/openai_format.h"

namespace octavo::server {
namespace {

void write_tools(JsonWriter& json, const Field& tools) {
  json.key("tools").begin_array();
  for (const Field& tool : tools.items()) {
    json.begin_object().field("type", "function").field("strict", tool["strict"].value_or(false));
    for (const char* key : {"name", "description", "parameters"}) json.key(key).literal(tool[key].spelling());
    json.end_object();
  }
  json.end_array();
}

// The members with which every response object repeats its request.
std::string settings_of(const ServedModel& model, const Field& body, const SamplingParams& params) {
  if (body["metadata"] && !body["metadata"].is_object()) body["metadata"].refuse_type("an object");
  std::string members;
  JsonWriter json(members);
  json.field("object", "response")
      .field("created_at", std::time(nullptr))
      .field("model", model.name_in_reply(body["model"]));
  for (const char* key : {"instructions", "max_output_tokens", "metadata", "reasoning"}) {
    json.key(key).literal(body[key].spelling());
  }
  json.field("temperature", params.temperature).field("top_p", params.top_p);
  json.key("tool_choice").literal(body["tool_choice"] ? body["tool_choice"].spelling() : R"("auto")");
  json.field("parallel_tool_calls", body["parallel_tool_calls"].value_or(true));
  write_tools(json, body["tools"]);
  const Field text_format = body["text"]["format"];
  json.key("text").begin_object().key("format").literal(text_format ? text_format.spelling() : R"({"type":"text"})");
  json.end_object().field("truncation", "disabled");
  json.field("store", false).field("background", false).field("previous_response_id", nullptr);
  return members;
}

class ResponsesFormat : public BlockFormat {
 public:
  ResponsesFormat(const Field& body, std::string settings, parsers::ReplySyntax syntax)
      : BlockFormat(std::move(syntax), "call_"), id_(make_id("", body["request_id"])), settings_(std::move(settings)) {}

  void append_piece(std::string& events, const Choice& choice) override {
    text_ += choice.output.text;
    offsets_.insert(offsets_.end(), choice.output.text_offsets.begin(), choice.output.text_offsets.end());
    BlockFormat::append_piece(events, choice);
  }

  void append_end(std::string& events, const Usage& usage) override {
    JsonWriter json = begin(events, ran_out() ? "response.incomplete" : "response.completed");
    write_reply(json.key("response"), usage);
    end_event(json, events);
  }

  void append_error(std::string& events, const ApiError& error) override {
    if (sequence_number_ == 0) append_start(events, {});
    JsonWriter json = begin(events, "response.failed");
    begin_response(json.key("response"), "failed", {});
    json.key("error").begin_object().field("code", "server_error").field("message", error.message).end_object();
    end_event(json.field("incomplete_details", nullptr).end_object(), events);
  }

 private:
  void append_start(std::string& events, const Usage& /*usage*/) override {
    for (const char* type : {"response.created", "response.in_progress"}) {
      JsonWriter json = begin(events, type);
      begin_response(json.key("response"), "in_progress", {});
      end_event(json.null_fields({"error", "incomplete_details"}).end_object(), events);
    }
  }

  void append_open(std::string& events, const Block& block) override {
    append_item(events, "response.output_item.added", block, false);
    if (!block.is_call()) append_part(events, "response.content_part.added", block);
  }

  void append_delta(std::string& events, const Block& block, std::string_view text) override {
    JsonWriter json = begin_text(events, block, "delta");
    end_event(json.field("delta", text), events);
  }

  void append_close(std::string& events, Block& block) override {
    JsonWriter json = begin_text(events, block, "done");
    block.is_call() ? json.field("name", block.name).key("arguments") : json.key("text");
    end_event(json.value(block.text), events);
    if (!block.is_call()) append_part(events, "response.content_part.done", block);
    append_item(events, "response.output_item.done", block, true);
  }

  void write_reply(JsonWriter& json, const Usage& usage) const override {
    begin_response(json, ran_out() ? "incomplete" : "completed", blocks());
    json.field("error", nullptr).key("incomplete_details");
    json.literal(ran_out() ? R"({"reason":"max_output_tokens"})" : "null");
    json.key("usage").begin_object().field("input_tokens", usage.prompt_tokens);
    json.key("input_tokens_details").begin_object().field("cached_tokens", usage.cached_tokens);
    json.field("cache_write_tokens", 0).end_object().field("output_tokens", usage.completion_tokens);
    json.key("output_tokens_details").begin_object().field("reasoning_tokens", reasoning_tokens()).end_object();
    json.field("total_tokens", usage.prompt_tokens + usage.completion_tokens).end_object().end_object();
  }

  JsonWriter begin(std::string& events, std::string_view type) {
    return begin_event(events, type).field("sequence_number", sequence_number_++);
  }

  JsonWriter begin_within(std::string& events, std::string_view type, const Block& block) {
    JsonWriter json = begin(events, type);
    json.field("item_id", id_of(block)).field("output_index", block.index);
    return block.is_call() ? json : json.field("content_index", 0);
  }

  JsonWriter begin_text(std::string& events, const Block& block, std::string_view stage) {
    if (block.is_call()) return begin_within(events, format("response.function_call_arguments.{}", stage), block);
    if (block.is_reasoning()) return begin_within(events, format("response.reasoning_text.{}", stage), block);
    return begin_within(events, format("response.output_text.{}", stage), block).key("logprobs").literal("[]");
  }

  void append_item(std::string& events, std::string_view type, const Block& block, bool is_closed) {
    JsonWriter json = begin(events, type);
    write_item(json.field("output_index", block.index).key("item"), block, is_closed);
    end_event(json, events);
  }

  void append_part(std::string& events, std::string_view type, const Block& block) {
    JsonWriter json = begin_within(events, type, block);
    write_part(json.key("part"), block);
    end_event(json, events);
  }

  void begin_response(JsonWriter& json, std::string_view status, std::span<const Block> output) const {
    json.begin_object().field("id", "resp_" + id_).literal(settings_).field("status", status);
    json.key("output").begin_array();
    for (const Block& block : output) write_item(json, block, true);
    json.end_array();
  }

  void write_item(JsonWriter& json, const Block& block, bool is_closed) const {
    const char* outcome = block.is_whole ? "completed" : "incomplete";
    json.begin_object().field("id", id_of(block)).field("status", is_closed ? outcome : "in_progress");
    if (block.is_call()) {
      json.field("type", "function_call").field("call_id", block.call_id);
      json.field("name", block.name).field("arguments", block.text);
    } else {
      block.is_reasoning() ? json.field("type", "reasoning").key("summary").literal("[]")
                           : json.field("type", "message").field("role", "assistant");
      json.key("content").begin_array();
      if (is_closed) write_part(json, block);
      json.end_array();
    }
    json.end_object();
  }

  static void write_part(JsonWriter& json, const Block& block) {
    json.begin_object().field("type", block.is_reasoning() ? "reasoning_text" : "output_text");
    if (!block.is_reasoning()) json.key("annotations").literal("[]").key("logprobs").literal("[]");
    json.field("text", block.text).end_object();
  }

  std::string id_of(const Block& block) const {
    const char* prefix = block.is_reasoning() ? "rs" : "msg";
    return format("{}_{}_{}", block.is_call() ? "fc" : prefix, id_, block.index);
  }

  // Reasoning comes first, so these are the tokens that begin before its closing tag has ended.
  int64_t reasoning_tokens() const {
    if (blocks().empty() || !blocks().front().is_reasoning()) return 0;
    const size_t tag = text_.find(parsers::kThinkClose);
    if (tag == std::string::npos) return std::ssize(offsets_);
    int characters = 0;
    for (size_t at = 0; at < tag + parsers::kThinkClose.size(); ++characters) next_character(text_, at);
    return std::ranges::lower_bound(offsets_, characters) - offsets_.begin();
  }

  std::string id_;
  std::string settings_;
  int64_t sequence_number_ = 0;
  std::string text_;          // As the model wrote it.
  std::vector<int> offsets_;  // Of its tokens, in characters.
};

}  // namespace

std::unique_ptr<Format> responses_format(const ServedModel& model, const Field& body, const SamplingParams& params,
                                         parsers::ReplySyntax syntax) {
  return std::make_unique<ResponsesFormat>(body, settings_of(model, body, params), std::move(syntax));
}

}  // namespace octavo::server
