// [add(a=1, b='x'), ping()]. Only at its end does a call show that all its values are literals, so
// each comes out whole.

#include <utility>

#include "text/parsers/call_reader.h"
#include "text/parsers/python_literal.h"

namespace octavo::parsers {
namespace {

class PythonicReader : public CallReader {
 public:
  using CallReader::CallReader;

  bool step() override {
    if (state_ != kName && state_ != kArguments && !in_.skip_spaces()) return false;
    switch (state_) {
      case kBeforeList: state_ = kBeforeName; return in_.take("[");
      case kBeforeName: state_ = has_call_ && accept("]") ? kAfterList : kName; return true;
      case kName:
        if (!in_.take_while(is_name_byte, name_) || !site_.may_call(name_) || !in_.at("(")) return false;
        state_ = kArguments;
        return true;
      case kArguments: return quote_.empty() ? read_code() : read_quoted();
      case kAfterCall: state_ = kBeforeName; return accept(",") || in_.at("]");
      case kAfterList: accept("<|python_end|>"); return false;
    }
    return false;
  }

 private:
  enum State { kBeforeList, kBeforeName, kName, kArguments, kAfterCall, kAfterList };

  bool read_code() {
    for (const std::string_view quote : kPythonQuotes) {
      if (in_.take(quote)) {
        source_ += quote_ = quote;
        return true;
      }
      if (in_.starved()) return false;
    }
    const char byte = in_.next();
    source_ += byte;
    if (byte == '(') ++depth_;
    return byte != ')' || --depth_ > 0 || end_call();
  }

  bool read_quoted() {
    if (!escaped_ && in_.take(quote_)) {
      source_ += std::exchange(quote_, {});
      return true;
    }
    if (!in_.has_byte() || in_.starved()) return false;
    source_ += in_.next();
    escaped_ = !escaped_ && source_.back() == '\\';
    return true;
  }

  bool end_call() {
    const std::optional<std::string> json = python_arguments_to_json(std::exchange(source_, {}));
    if (!json) return false;
    out_.whole_call(std::exchange(name_, {}), *json);
    in_.accept();
    has_call_ = true;
    state_ = kAfterCall;
    return true;
  }

  State state_ = kBeforeList;
  bool has_call_ = false;
  std::string name_;
  std::string source_;  // Of the arguments, with their parentheses.
  size_t depth_ = 0;
  std::string_view quote_;  // Of the string that is open.
  bool escaped_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_pythonic(const CallSite& site) { return std::make_unique<PythonicReader>(site); }

}  // namespace octavo::parsers
