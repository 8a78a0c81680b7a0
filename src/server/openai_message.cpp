#include "server/openai_message.h"

#include "server/tool_use.h"

namespace octavo::server {

using parsers::Segment;

void MessageWriter::write_message(JsonWriter& json, const ChoiceDelta& output) {
  const Piece piece = parse(output);
  json.begin_object().field("role", "assistant").field("content", piece.content);
  json.null_fields({"refusal", "audio"}).field("reasoning", piece.reasoning);
  write_calls(json, piece.calls, false);
  json.end_object();
}

void MessageWriter::write_delta(JsonWriter& json, const ChoiceDelta& output) {
  const Piece piece = parse(output);
  json.begin_object();
  if (piece.reasoning) json.field("reasoning", piece.reasoning);
  if (piece.content) json.field("content", piece.content);
  if (!piece.calls.empty()) write_calls(json, piece.calls, true);
  json.end_object();
}

MessageWriter::Piece MessageWriter::parse(const ChoiceDelta& output) {
  Piece piece;
  for (auto& [kind, text] : parser_.push(output.text, output.finish.has_value())) {
    if (kind == Segment::kCall) {
      piece.calls.push_back({.index = call_count_++, .name = std::move(text)});
    } else if (kind == Segment::kArguments) {
      if (piece.calls.empty()) piece.calls.push_back({.index = call_count_ - 1});
      piece.calls.back().arguments += text;
    } else if (kind == Segment::kContent || include_reasoning_) {
      std::optional<std::string>& target = kind == Segment::kContent ? piece.content : piece.reasoning;
      (target ? *target : target.emplace()) += text;
    }
  }
  if (!piece.content && !piece.reasoning && piece.calls.empty()) piece.content.emplace();
  return piece;
}

void MessageWriter::write_calls(JsonWriter& json, const std::vector<Call>& calls, bool with_index) const {
  json.key("tool_calls").begin_array();
  for (const Call& call : calls) {
    json.begin_object();
    if (with_index) json.field("index", call.index);
    if (!call.name.empty()) {
      json.field("id", new_call_id(*syntax_.tool_format, "chatcmpl-tool-")).field("type", "function");
    }
    json.key("function").begin_object();
    if (!call.name.empty()) json.field("name", call.name);
    json.field("arguments", call.arguments).end_object().end_object();
  }
  json.end_array();
}

}  // namespace octavo::server
