// The formats whose arguments are JSON, which is passed on as the model wrote it.

#include <utility>

#include "text/parsers/call_reader.h"
#include "text/parsers/json_text.h"

namespace octavo::parsers {
namespace {

// Passes on what has come of a call's arguments, and returns whether that ends them.
bool stream_arguments(const CallSite& site, JsonSkimmer& skimmer) {
  std::string json;
  const bool is_complete = skimmer.read(site.in, json);
  site.out.arguments(json);
  site.in.accept();
  if (is_complete) site.out.end_call();
  return is_complete;
}

// Objects such as {"name": "add", "arguments": {"a": 1}}, up to a closer.
class ObjectsReader : public CallReader {
 public:
  ObjectsReader(const CallSite& site, std::string_view separator, std::string_view closer)
      : CallReader(site), separator_(separator), closer_(closer) {}

  bool step() override {
    const bool is_in_value = state_ == kKey || state_ == kValue || state_ == kArguments;
    if (!is_in_value && !in_.skip_spaces()) return false;
    switch (state_) {
      case kBeforeObject: call_ = {}; return in_.take("{") && enter(kBeforeKey);
      case kBeforeKey: return in_.at("\"") && enter(kKey);
      case kKey: return skimmer_.read(in_, json_) && end_key();
      case kAfterKey: return in_.take(":") && enter(kBeforeValue);
      case kBeforeValue: return begin_value();
      case kValue: return skimmer_.read(in_, json_) && end_value();
      case kArguments: return stream_arguments(site_, skimmer_) && enter(kAfterValue);
      case kAfterValue: return in_.take(",") ? enter(kBeforeKey) : end_object();
      case kAfterObject: return !accept(closer_) && (accept(separator_) || in_.at("{")) && enter(kBeforeObject);
    }
    return false;
  }

 private:
  enum State {
    kBeforeObject,
    kBeforeKey,
    kKey,
    kAfterKey,
    kBeforeValue,
    kValue,
    kArguments,
    kAfterValue,
    kAfterObject
  };

  struct Call {
    std::string name;
    std::string arguments = "{}";  // If they could not be streamed.
    bool is_made = false;
  };

  bool enter(State state) {
    state_ = state;
    return true;
  }

  bool has_arguments_key() const { return key_ == "arguments" || key_ == "parameters"; }

  // Other JSON is given back at its first key, so that it streams.
  bool end_key() {
    key_ = decode_json_string(std::exchange(json_, {})).value_or("");
    const bool is_known = key_ == "name" || has_arguments_key() || key_ == "type" || key_ == "id";
    return (is_known || call_.is_made) && enter(kAfterKey);
  }

  bool begin_value() {
    if (call_.is_made || call_.name.empty() || !has_arguments_key() || !in_.at("{")) return enter(kValue);
    out_.begin_call(call_.name);
    call_.is_made = true;
    return enter(kArguments);
  }

  bool end_value() {
    const std::string json = std::exchange(json_, {});
    if (call_.is_made) return enter(kAfterValue);
    if (key_ == "name") {
      call_.name = decode_json_string(json).value_or("");
      if (!site_.may_call(call_.name)) return false;
    } else if (has_arguments_key() && json != "null" && json != R"("")") {
      // Some models quote them, as OpenAI's API does.
      call_.arguments = decode_json_string(json).value_or(json);
      if (json_type_of(call_.arguments) != kObject) return false;
    }
    return enter(kAfterValue);
  }

  // Models forget the last brace, which costs nothing once the arguments are out.
  bool end_object() {
    if (call_.is_made) {
      accept("}");
    } else {
      if (call_.name.empty() || !accept("}")) return false;
      out_.whole_call(call_.name, call_.arguments);
    }
    return enter(kAfterObject);
  }

  std::string_view separator_;
  std::string_view closer_;
  State state_ = kBeforeObject;
  JsonSkimmer skimmer_;
  std::string json_;
  std::string key_;
  Call call_;
};

// A list of objects, or in newer models add[CALL_ID]a1b2c3d4e[ARGS]{"a": 1}, with or without the tags.
class MistralReader : public CallReader {
 public:
  using CallReader::CallReader;

  bool step() override {
    switch (state_) {
      case kStart:
        if (!in_.skip_spaces()) return false;
        state_ = in_.take("[") || in_.at("{") ? kList : kName;
        return true;
      case kList: return list_.step();
      case kName:
        if (!in_.take_while(is_name_byte, name_) || !site_.may_call(name_)) return false;
        state_ = kTags;
        return true;
      case kTags: return read_tag();
      case kId:
        if (std::string id; !in_.take_while(is_name_byte, id)) return false;
        state_ = kTags;
        return true;
      case kArguments: stream_arguments(site_, skimmer_); return false;
    }
    return false;
  }

 private:
  enum State { kStart, kList, kName, kTags, kId, kArguments };

  bool read_tag() {
    if (!in_.skip_spaces()) return false;
    if (in_.take("[CALL_ID]")) {
      state_ = kId;
    } else if (in_.at("{")) {
      out_.begin_call(name_);
      state_ = kArguments;
    } else {
      return in_.take("[ARGS]");
    }
    return true;
  }

  State state_ = kStart;
  ObjectsReader list_{site_, ",", "]"};
  JsonSkimmer skimmer_;
  std::string name_;
};

}  // namespace

std::unique_ptr<CallReader> read_hermes(const CallSite& site) {
  return std::make_unique<ObjectsReader>(site, ",", "</tool_call>");
}

std::unique_ptr<CallReader> read_llama3_json(const CallSite& site) {
  return std::make_unique<ObjectsReader>(site, ";", "");
}

std::unique_ptr<CallReader> read_mistral(const CallSite& site) { return std::make_unique<MistralReader>(site); }

}  // namespace octavo::parsers
