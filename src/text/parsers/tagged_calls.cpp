// <function=add><parameter=a>1</parameter></function>, with each tag and value on a line of its own.
// Values have no quotes, so only the tool's schema can tell 1 from "1".

#include <utility>

#include "text/parsers/call_reader.h"
#include "text/parsers/json_text.h"
#include "text/parsers/python_literal.h"

namespace octavo::parsers {
namespace {

bool is_in_tag(char c) { return c != '>' && c != '<' && c != '\n'; }

// Text that is none of the types stays a string, for the client to judge.
std::string typed_json(std::string_view text, uint8_t types) {
  const size_t start = std::min(text.find_first_not_of(kSpaces), text.size());
  std::string json(text.substr(start, text.find_last_not_of(kSpaces) + 1 - start));
  if (!json_type_of(json)) json = python_value_to_json(json).value_or("");
  const std::optional<JsonType> type = json_type_of(json);
  return type && type != kString && (*type & types) != 0 ? json : json_string(text);
}

class TaggedReader : public CallReader {
 public:
  using CallReader::CallReader;

  bool step() override {
    switch (state_) {
      case kBetweenCalls:
        if (!in_.skip_spaces() || (has_call_ && accept("</tool_call>"))) return false;
        return in_.take("<function=") && enter(kName);
      case kName:
        return in_.take_while(is_in_tag, name_) && site_.may_call(name_) && in_.take(">") && enter(kBetweenParameters);
      case kBetweenParameters:
        if (!in_.skip_spaces()) return false;
        if (in_.take("<parameter=")) return enter(kKey);
        return (in_.take("</function>") || in_.at("</tool_call>")) && end_call();
      case kKey: return in_.take_while(is_in_tag, key_) && in_.take(">") && begin_value();
      case kBeforeValue:
        if (in_.take("\n</parameter>")) return end_value();
        if (in_.starved()) return false;
        accept("\n");
        return enter(kValue);
      case kValue: return read_value();
    }
    return false;
  }

 private:
  enum State { kBetweenCalls, kName, kBetweenParameters, kKey, kBeforeValue, kValue };

  bool enter(State state) {
    state_ = state;
    return true;
  }

  // Until it knows that the value is a string, it can write none of it.
  bool streams() const { return types_ == kString; }

  bool begin_value() {
    if (!is_open_) out_.begin_call(name_);
    types_ = site_.tools.types_of(name_, key_);
    out_.arguments(std::exchange(is_open_, true) ? ", " : "{");
    out_.arguments(json_string(std::exchange(key_, {})) + (streams() ? ": \"" : ": "));
    in_.accept();
    return enter(kBeforeValue);
  }

  // Models sometimes leave out the closing tag.
  bool read_value() {
    if (in_.take("\n</parameter>") || in_.take("</parameter>") || in_.at("\n<parameter=") || in_.at("\n</function>")) {
      return end_value();
    }
    if (in_.starved()) return false;
    if (streams()) {
      std::string escaped;
      append_escaped(escaped, in_.next());
      out_.arguments(escaped);
      in_.accept();
    } else {
      value_ += in_.next();
    }
    return true;
  }

  bool end_value() {
    out_.arguments(streams() ? "\"" : typed_json(std::exchange(value_, {}), types_));
    in_.accept();
    return enter(kBetweenParameters);
  }

  bool end_call() {
    if (std::exchange(is_open_, false)) {
      out_.arguments("}");
      out_.end_call();
    } else {
      out_.whole_call(name_, "{}");
    }
    name_.clear();
    has_call_ = true;
    in_.accept();
    return enter(kBetweenCalls);
  }

  State state_ = kBetweenCalls;
  bool has_call_ = false;
  bool is_open_ = false;  // Whether the call has begun in the output.
  std::string name_;
  std::string key_;
  uint8_t types_ = kString;
  std::string value_;
};

}  // namespace

std::unique_ptr<CallReader> read_qwen3_coder(const CallSite& site) { return std::make_unique<TaggedReader>(site); }

}  // namespace octavo::parsers
