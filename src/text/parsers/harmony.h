// gpt-oss's format. A reply is a series of messages, each a header and a body:
//   <|channel|>analysis<|message|>Hm<|end|><|start|>assistant
//   to=functions.add<|channel|>commentary<|message|>{}<|call|>

#pragma once

#include <array>
#include <string>
#include <string_view>

#include "text/parsers/json_text.h"
#include "text/parsers/segments.h"
#include "text/parsers/tools.h"

namespace octavo::parsers {

struct Harmony {
  static constexpr std::string_view kStart = "<|start|>";
  static constexpr std::string_view kChannel = "<|channel|>";
  static constexpr std::string_view kConstrain = "<|constrain|>";
  static constexpr std::string_view kMessage = "<|message|>";
  static constexpr std::string_view kEnd = "<|end|>";
  static constexpr std::string_view kCall = "<|call|>";
  static constexpr std::string_view kReturn = "<|return|>";
  static constexpr std::string_view kFunctions = "functions.";

  static constexpr std::array kMarkers{kStart, kChannel, kConstrain, kMessage, kEnd};
  static constexpr std::array kReplyEndings{kCall, kReturn};
  // The last two are where a model has left out the ending.
  static constexpr std::array kBodyEndings{kEnd, kCall, kReturn, kStart, kChannel};

  bool splits_reasoning = true;  // Or else the analysis is content.
  bool starts_in_answer = false;
  bool is_answer_verbatim = false;  // A grammar wrote it, so what looks like a marker there is text.
};

class HarmonyReader {
 public:
  // `tools` is null if there are no calls to look for.
  HarmonyReader(const Harmony& harmony, const Tools* tools, Scanner& in, SegmentWriter& out);

  // Returns whether it got any further.
  bool step();
  void finish();

 private:
  enum State { kBetween, kHeader, kBeforeArguments, kArguments, kAfterArguments, kText };

  bool enter(State state);
  bool at_body_ending();
  bool read_between();
  bool read_header();
  bool begin_body(std::string_view header);
  bool begin_arguments();
  bool read_arguments();
  bool read_text();
  std::string function_named(std::string_view header) const;
  void write(std::string_view text);

  const Harmony& harmony_;
  const Tools* tools_;
  Scanner& in_;
  SegmentWriter& out_;
  State state_;
  // Of the message being read.
  std::string function_;
  JsonSkimmer skimmer_;
  bool is_reasoning_ = false;
  bool is_verbatim_;
  bool has_text_ = false;
  // Of the reply.
  bool has_reasoning_ = false;
};

}  // namespace octavo::parsers
