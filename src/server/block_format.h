#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/job.h"
#include "server/json_writer.h"
#include "text/parsers/reply_parser.h"

namespace octavo::server {

// For protocols whose reply is one list of blocks, which a stream opens, extends and closes in turn.
// An unstreamed reply is what such a stream leaves behind, so the two agree.
class BlockFormat : public Format {
 public:
  std::string response(std::span<const Choice> choices, const Usage& usage) final;
  void append_piece(std::string& events, const Choice& choice) override;

 protected:
  struct Block {
    parsers::Segment::Kind kind;  // A call's arguments are its text.
    size_t index = 0;
    std::string text;
    std::string name;  // These two are a call's.
    std::string call_id;
    bool is_whole = true;  // Settled when it closes.

    bool is_call() const { return kind == parsers::Segment::kCall; }
    bool is_reasoning() const { return kind == parsers::Segment::kReasoning; }
  };

  BlockFormat(parsers::ReplySyntax syntax, std::string_view call_id_prefix)
      : syntax_(std::move(syntax)), parser_(syntax_), call_id_prefix_(call_id_prefix) {}

  virtual void append_start(std::string& events, const Usage& usage) = 0;
  virtual void append_open(std::string& events, const Block& block) = 0;
  virtual void append_delta(std::string& events, const Block& block, std::string_view text) = 0;
  virtual void append_close(std::string& events, Block& block) = 0;
  virtual void write_reply(JsonWriter& json, const Usage& usage) const = 0;

  // The writer is inside the event's object, which has its type.
  static JsonWriter begin_event(std::string& events, std::string_view type);
  static void end_event(JsonWriter& json, std::string& events);

  const std::vector<Block>& blocks() const { return blocks_; }
  // These hold once the last piece has come.
  const Finish& finish() const { return finish_; }
  bool ran_out() const { return finish_.reason == FinishReason::kLength; }
  bool made_calls() const { return parser_.made_calls(); }

 private:
  void add(std::string& events, const parsers::Segment& segment);

  parsers::ReplySyntax syntax_;
  parsers::ReplyParser parser_;
  std::string_view call_id_prefix_;
  std::vector<Block> blocks_;
  Finish finish_;
};

}  // namespace octavo::server
