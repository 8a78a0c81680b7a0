#include "server/anthropic_format.h"

#include <algorithm>

#include "server/block_format.h"
#include "server/openai_format.h"

namespace octavo::server {
namespace {

void write_error(JsonWriter& json, const ApiError& error) {
  std::string_view type = error.status >= 500 ? "api_error" : "invalid_request_error";
  if (error.status == 401) type = "authentication_error";
  if (error.status == 404) type = "not_found_error";
  if (error.status == 429) type = "rate_limit_error";
  json.key("error").begin_object().field("type", type).field("message", error.message).end_object();
}

// The three kinds of input add up to the prompt.
void write_usage(JsonWriter& json, const Usage& usage) {
  json.key("usage").begin_object().field("input_tokens", usage.prompt_tokens - usage.cached_tokens);
  json.field("cache_creation_input_tokens", 0).field("cache_read_input_tokens", usage.cached_tokens);
  json.field("output_tokens", usage.completion_tokens).end_object();
}

bool is_json_object(std::string_view text) {
  try {
    return Field::parse(text).is_object();
  } catch (const SchemaError&) {
    return false;
  }
}

class AnthropicFormat : public BlockFormat {
 public:
  AnthropicFormat(const ServedModel& model, const Field& body, parsers::ReplySyntax syntax)
      : BlockFormat(std::move(syntax), "toolu_"),
        id_(make_id("msg_", body["request_id"])),
        model_name_(model.name_in_reply(body["model"])),
        max_tokens_(body["max_tokens"].as<int>()) {}

  HttpResponse error_response(const ApiError& error) const override { return anthropic_error(error); }

  void append_end(std::string& events, const Usage& usage) override {
    JsonWriter delta = begin_event(events, "message_delta");
    write_stop(delta.key("delta").begin_object(), usage);
    write_usage(delta.end_object(), usage);
    end_event(delta, events);
    JsonWriter stop = begin_event(events, "message_stop");
    end_event(stop, events);
  }

  void append_error(std::string& events, const ApiError& error) override {
    JsonWriter json = begin_event(events, "error");
    write_error(json, error);
    end_event(json, events);
  }

 private:
  void append_start(std::string& events, const Usage& usage) override {
    JsonWriter json = begin_event(events, "message_start");
    begin_message(json.key("message"));
    write_usage(json.null_fields({"stop_reason", "stop_sequence"}), usage);
    end_event(json.end_object(), events);
  }

  void append_open(std::string& events, const Block& block) override {
    JsonWriter json = begin_event(events, "content_block_start");
    write_block(json.field("index", block.index).key("content_block"), block, "");
    end_event(json, events);
  }

  // Clients fail on input that is not JSON, so a call's is held until it is known to be. Empty deltas
  // show meanwhile that the stream is alive.
  void append_delta(std::string& events, const Block& block, std::string_view text) override {
    if (block.is_call()) return append_change(events, block, "input_json_delta", "partial_json", "");
    if (block.is_reasoning()) return append_change(events, block, "thinking_delta", "thinking", text);
    append_change(events, block, "text_delta", "text", text);
  }

  void append_close(std::string& events, Block& block) override {
    if (block.is_call()) {
      block.is_whole = is_json_object(block.text);
      if (!block.is_whole) block.text = "{}";
      append_change(events, block, "input_json_delta", "partial_json", block.text);
    } else if (block.is_reasoning()) {
      append_change(events, block, "signature_delta", "signature", id_);
    }
    JsonWriter json = begin_event(events, "content_block_stop");
    end_event(json.field("index", block.index), events);
  }

  void write_reply(JsonWriter& json, const Usage& usage) const override {
    begin_message(json);
    write_stop(json, usage);
    write_usage(json, usage);
    json.end_object();
  }

  static void append_change(std::string& events, const Block& block, std::string_view type, std::string_view key,
                            std::string_view text) {
    JsonWriter json = begin_event(events, "content_block_delta");
    json.field("index", block.index).key("delta").begin_object().field("type", type).field(key, text).end_object();
    end_event(json, events);
  }

  void begin_message(JsonWriter& json) const {
    json.begin_object().field("id", id_).field("type", "message").field("role", "assistant");
    json.field("model", model_name_).key("content").begin_array();
    for (const Block& block : blocks()) write_block(json, block, id_);
    json.end_array();
  }

  // The signature proves nothing, but clients expect one.
  static void write_block(JsonWriter& json, const Block& block, std::string_view signature) {
    json.begin_object();
    if (block.is_call()) {
      json.field("type", "tool_use").field("id", block.call_id).field("name", block.name);
      json.key("input").literal(block.text.empty() ? std::string_view("{}") : block.text);
    } else if (block.is_reasoning()) {
      json.field("type", "thinking").field("thinking", block.text).field("signature", signature);
    } else {
      json.field("type", "text").field("text", block.text);
    }
    json.end_object();
  }

  std::string_view stop_reason(const Usage& usage) const {
    if (ran_out()) return usage.completion_tokens < max_tokens_ ? "model_context_window_exceeded" : "max_tokens";
    if (made_calls() && std::ranges::all_of(blocks(), &Block::is_whole)) return "tool_use";
    return std::holds_alternative<std::string>(finish().stop_reason) ? "stop_sequence" : "end_turn";
  }

  void write_stop(JsonWriter& json, const Usage& usage) const {
    const std::string_view reason = stop_reason(usage);
    json.field("stop_reason", reason).key("stop_sequence");
    reason == "stop_sequence" ? json.value(std::get<std::string>(finish().stop_reason)) : json.value(nullptr);
  }

  std::string id_;
  std::string model_name_;
  int max_tokens_;
};

}  // namespace

std::unique_ptr<Format> anthropic_format(const ServedModel& model, const Field& body, parsers::ReplySyntax syntax) {
  return std::make_unique<AnthropicFormat>(model, body, std::move(syntax));
}

HttpResponse anthropic_error(const ApiError& error) {
  HttpResponse response = error.response_with("");
  JsonWriter json(response.body);
  write_error(json.begin_object().field("type", "error"), error);
  json.end_object();
  return response;
}

}  // namespace octavo::server
