// Splits a model's reply into reasoning, content and tool calls. It knows no protocol.

#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "text/parsers/call_reader.h"
#include "text/parsers/formats.h"
#include "text/parsers/harmony.h"

namespace octavo::parsers {

// What the replies to one request may hold.
struct ReplySyntax {
  Thinking thinking = Thinking::kOver;
  const ToolFormat* tool_format = nullptr;  // Null if there are no calls to look for.
  Tools tools;
  bool parallel_calls = true;
  std::optional<Harmony> harmony;  // If set, it is the form of both reasoning and calls.

  // What the parser must see, even if these are special tokens.
  std::vector<std::string_view> markers() const;
};

// The joined segments depend only on the joined text, however that is cut into pieces. It takes time
// linear in the text, and holds back only what may yet be a marker or a call.
class ReplyParser {
 public:
  // `syntax` must outlive this.
  explicit ReplyParser(const ReplySyntax& syntax);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  // The segments are valid UTF-8 if the text is. Nothing may follow the last piece.
  std::vector<Segment> push(std::string_view text, bool is_last);

  // Whether there were calls, and the arguments of each came to their end.
  bool made_calls() const { return out_.has_only_whole_calls(); }

 private:
  // Each returns whether it got any further.
  bool step();
  bool read_opening();
  bool read_reasoning();
  bool read_content();
  bool read_calls();

  void finish();

  const ReplySyntax& syntax_;
  Thinking thinking_;
  Scanner in_;
  SegmentWriter out_;
  std::unique_ptr<CallReader> calls_;  // While in a run of them.
  std::optional<HarmonyReader> harmony_;
};

}  // namespace octavo::parsers
