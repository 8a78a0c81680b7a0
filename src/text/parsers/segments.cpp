#include "text/parsers/segments.h"

#include "text/parsers/scanner.h"

namespace octavo::parsers {

void SegmentWriter::content(std::string_view text) {
  for (const char byte : text) {
    if (is_space(byte)) {
      if (has_content_ || !follows_call_) spaces_ += byte;
      continue;
    }
    has_content_ = true;
    follows_call_ = false;
    release_spaces();
    add(Segment::kContent, {&byte, 1});
  }
}

void SegmentWriter::release_spaces() {
  if (!follows_call_) add(Segment::kContent, spaces_);
  spaces_.clear();
}

void SegmentWriter::begin_call(std::string_view name) {
  spaces_.clear();
  follows_call_ = true;
  drops_call_ = begun_ > 0 && !parallel_calls_;
  if (drops_call_) return;
  ++begun_;
  segments_.push_back({Segment::kCall, std::string(name)});
}

void SegmentWriter::arguments(std::string_view json) {
  if (!drops_call_) add(Segment::kArguments, json);
}

void SegmentWriter::end_call() {
  if (!drops_call_) ++ended_;
}

void SegmentWriter::whole_call(std::string_view name, std::string_view json) {
  begin_call(name);
  arguments(json);
  end_call();
}

void SegmentWriter::add(Segment::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (segments_.empty() || segments_.back().kind != kind) segments_.push_back({kind, ""});
  segments_.back().text += text;
}

}  // namespace octavo::parsers
