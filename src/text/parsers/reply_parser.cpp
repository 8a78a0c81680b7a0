#include "text/parsers/reply_parser.h"

namespace octavo::parsers {

std::vector<std::string_view> ReplySyntax::markers() const {
  if (harmony) return {Harmony::kMarkers.begin(), Harmony::kMarkers.end()};
  std::vector<std::string_view> markers;
  if (tool_format != nullptr) markers = {tool_format->marker, tool_format->tags[0], tool_format->tags[1]};
  if (thinking != Thinking::kOver) markers.insert(markers.end(), {kThinkOpen, kThinkClose});
  std::erase(markers, "");
  return markers;
}

ReplyParser::ReplyParser(const ReplySyntax& syntax)
    : syntax_(syntax), thinking_(syntax.thinking), out_(syntax.parallel_calls) {
  if (syntax.harmony)
    harmony_.emplace(*syntax.harmony, syntax.tool_format != nullptr ? &syntax.tools : nullptr, in_, out_);
}

std::vector<Segment> ReplyParser::push(std::string_view text, bool is_last) {
  in_.append(text);
  do {
    in_.clear_starved();
  } while (step());
  if (is_last) finish();
  if (is_last || syntax_.tool_format == nullptr) out_.release_spaces();
  return out_.take();
}

bool ReplyParser::step() {
  if (harmony_) return harmony_->step();
  if (thinking_ == Thinking::kOver) return calls_ ? read_calls() : read_content();
  return thinking_ == Thinking::kOpen ? read_reasoning() : read_opening();
}

bool ReplyParser::read_opening() {
  if (in_.skip_spaces() && in_.take(kThinkOpen)) {
    in_.accept();
    thinking_ = Thinking::kOpen;
    return true;
  }
  if (in_.starved()) return false;
  thinking_ = thinking_ == Thinking::kImplied ? Thinking::kOpen : Thinking::kOver;
  thinking_ == Thinking::kOpen ? out_.reasoning(in_.held()) : out_.content(in_.held());
  in_.accept();
  return true;
}

bool ReplyParser::read_reasoning() {
  if (in_.take(kThinkClose)) {
    thinking_ = Thinking::kOver;
  } else if (in_.starved()) {
    return false;
  } else {
    in_.next();
    out_.reasoning(in_.held());
  }
  in_.accept();
  return true;
}

bool ReplyParser::read_content() {
  if (const ToolFormat* format = syntax_.tool_format) {
    const bool is_marked = in_.take(format->marker);
    if (is_marked || ((format->bare_after_content || !out_.has_content()) && in_.at(format->bare_start))) {
      calls_ = format->read({in_, out_, syntax_.tools, is_marked});
      return true;
    }
  }
  if (!in_.has_byte() || in_.starved()) return false;
  in_.next();
  out_.content(in_.held());
  in_.accept();
  return true;
}

// What proves to be no call is not searched again, which keeps the time linear.
bool ReplyParser::read_calls() {
  if (calls_->step()) return true;
  if (in_.starved()) return false;
  calls_.reset();
  out_.content(in_.held());
  in_.accept();
  return true;
}

// What is left unread is the start of some marker.
void ReplyParser::finish() {
  if (harmony_) return harmony_->finish();
  const bool is_tail_of_call = calls_ && out_.follows_call() && std::ranges::all_of(in_.held(), is_space);
  if (is_tail_of_call) return;
  const bool is_reasoning = thinking_ == Thinking::kOpen || thinking_ == Thinking::kImplied;
  for (const std::string_view text : {in_.held(), in_.rest()}) is_reasoning ? out_.reasoning(text) : out_.content(text);
}

}  // namespace octavo::parsers
