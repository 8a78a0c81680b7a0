#include "server/openai_message.h"

#include "base/error.h"
#include "server/tool_use.h"

namespace octavo::server {
namespace {

using parsers::Segment;

// Whether the model may call tools.
bool read_tool_choice(const Field& choice) {
  if (!choice || choice.equals(R"("auto")")) return true;
  if (choice.equals(R"("none")")) return false;
  choice.refuse(R"(only "auto" and "none" are supported: forcing a call needs structured output)");
}

void read_tool(const Field& tool, bool may_be_called, parsers::Tools& tools) {
  if (tool["type"].value_or<std::string>("function") != "function") tool["type"].refuse("only functions are supported");
  const Field function = tool["function"];
  if (!function) function.refuse_type("an object");
  check_function(function, function["parameters"], may_be_called);
  tools.add(function["name"].as<std::string>(), function["parameters"].json());
}

}  // namespace

void check_function(const Field& function, const Field& schema, bool may_be_called) {
  if (function["name"].as<std::string>().empty()) function["name"].refuse("a function needs a name");
  if (may_be_called && function["strict"].value_or(false)) {
    function["strict"].refuse("only false is supported: enforcing a schema needs structured output");
  }
  if (schema && !schema.is_object()) schema.refuse_type("an object");
}

parsers::ReplySyntax read_reply_syntax(const Field& body, const Conversation& conversation) {
  parsers::ReplySyntax syntax{.thinking = conversation.thinking,
                              .parallel_calls = body["parallel_tool_calls"].value_or(true)};
  const bool may_call = read_tool_choice(body["tool_choice"]);
  for (const Field& tool : body["tools"].items()) read_tool(tool, may_call, syntax.tools);
  if (!may_call || body["tools"].size() == 0) return syntax;
  if (conversation.tool_format == nullptr) {
    throw InvalidArgument("tools", "tools need a parser for this model's calls: name one with --tool-call-parser");
  }
  syntax.tool_format = conversation.tool_format;
  return syntax;
}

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
