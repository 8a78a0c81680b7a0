#include "server/block_format.h"

#include "server/tool_use.h"

namespace octavo::server {

using parsers::Segment;

std::string BlockFormat::response(std::span<const Choice> choices, const Usage& usage) {
  std::string unsent;
  append_piece(unsent, choices.front());
  std::string out;
  JsonWriter json(out);
  write_reply(json, usage);
  return out;
}

void BlockFormat::append_piece(std::string& events, const Choice& choice) {
  const ChoiceDelta& output = choice.output;
  if (choice.first) append_start(events, {choice.usage.prompt_tokens, choice.usage.cached_tokens});
  for (const Segment& segment : parser_.push(output.text, output.finish.has_value())) add(events, segment);
  if (!output.finish) return;
  // These protocols have no such reason to finish.
  if (output.finish->reason == FinishReason::kAbort) throw Unavailable("the server aborted the request");
  finish_ = *output.finish;
  if (blocks_.empty()) return;
  Block& last = blocks_.back();
  last.is_whole = last.is_call() ? made_calls() : !ran_out();
  append_close(events, last);
}

void BlockFormat::add(std::string& events, const Segment& segment) {
  const bool is_call = segment.kind == Segment::kCall;
  if (blocks_.empty() || is_call || (segment.kind != Segment::kArguments && segment.kind != blocks_.back().kind)) {
    if (!blocks_.empty()) append_close(events, blocks_.back());
    Block block{.kind = segment.kind, .index = blocks_.size()};
    if (is_call) {
      block.name = segment.text;
      block.call_id = new_call_id(*syntax_.tool_format, call_id_prefix_);
    }
    append_open(events, blocks_.emplace_back(std::move(block)));
  }
  if (is_call) return;
  blocks_.back().text += segment.text;
  append_delta(events, blocks_.back(), segment.text);
}

JsonWriter BlockFormat::begin_event(std::string& events, std::string_view type) {
  JsonWriter json(events.append("event: ").append(type).append("\ndata: "));
  return json.begin_object().field("type", type);
}

void BlockFormat::end_event(JsonWriter& json, std::string& events) {
  json.end_object();
  events += "\n\n";
}

}  // namespace octavo::server
