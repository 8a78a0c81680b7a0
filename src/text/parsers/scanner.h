#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace octavo::parsers {

inline constexpr std::string_view kSpaces = " \t\r\n";

constexpr bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

// A cursor in a text whose end has yet to come. A question that only more text could answer gets
// false, and leaves the scanner starved. What was read stays held until it is accepted, so that it
// can be given back if it proves to be no call.
class Scanner {
 public:
  void append(std::string_view text) {
    buffer_.erase(0, accepted_);
    position_ -= accepted_;
    accepted_ = 0;
    buffer_ += text;
  }

  bool starved() const { return starved_; }
  void clear_starved() { starved_ = false; }

  std::string_view held() const { return std::string_view(buffer_).substr(accepted_, position_ - accepted_); }
  std::string_view rest() const { return std::string_view(buffer_).substr(position_); }
  void accept() { accepted_ = position_; }

  bool has_byte() {
    starved_ |= rest().empty();
    return !rest().empty();
  }
  // These need has_byte().
  char peek() const { return buffer_[position_]; }
  char next() { return buffer_[position_++]; }

  bool at(std::string_view literal) {
    if (literal.empty()) return false;
    if (rest().starts_with(literal)) return true;
    starved_ |= literal.starts_with(rest());
    return false;
  }

  bool take(std::string_view literal) {
    const bool found = at(literal);
    if (found) position_ += literal.size();
    return found;
  }

  // Appends the bytes that pass to `run`, and returns whether one that does not has come.
  bool take_while(bool (*passes)(char), std::string& run) {
    while (has_byte() && passes(peek())) run += next();
    return has_byte();
  }

  // Returns whether something else has come.
  bool skip_spaces() {
    position_ += std::min(rest().find_first_not_of(kSpaces), rest().size());
    return has_byte();
  }

 private:
  std::string buffer_;
  size_t accepted_ = 0;
  size_t position_ = 0;
  bool starved_ = false;
};

}  // namespace octavo::parsers
