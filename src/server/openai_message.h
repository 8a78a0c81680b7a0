// The assistant's message in a chat: its content, reasoning and tool calls.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/output.h"
#include "server/json_writer.h"
#include "text/parsers/reply_parser.h"

namespace octavo::server {

// Writes one choice's message. A whole message is a stream of one piece.
class MessageWriter {
 public:
  // `syntax` must outlive this.
  MessageWriter(const parsers::ReplySyntax& syntax, bool include_reasoning)
      : syntax_(syntax), parser_(syntax), include_reasoning_(include_reasoning) {}

  void write_message(JsonWriter& json, const ChoiceDelta& output);
  void write_delta(JsonWriter& json, const ChoiceDelta& output);

  bool made_calls() const { return parser_.made_calls(); }

 private:
  struct Call {
    size_t index = 0;
    std::string name;  // Empty if an earlier piece began the call.
    std::string arguments;
  };

  struct Piece {
    std::optional<std::string> reasoning;
    std::optional<std::string> content;
    std::vector<Call> calls;
  };

  Piece parse(const ChoiceDelta& output);
  void write_calls(JsonWriter& json, const std::vector<Call>& calls, bool with_index) const;

  const parsers::ReplySyntax& syntax_;
  parsers::ReplyParser parser_;
  bool include_reasoning_;
  size_t call_count_ = 0;
};

}  // namespace octavo::server
