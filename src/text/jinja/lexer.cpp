#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "text/jinja/error.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) { return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

std::string_view skip_space(std::string_view text) { return strip(text, Side::kLeft); }

// Every line ends in "\n", but for the last.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// If `text` starts with a block tag that holds only `word`, the text from the tag's closing mark on.
std::optional<std::string_view> after_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return std::nullopt;
  text = skip_space(text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2));
  if (!text.starts_with(word)) return std::nullopt;
  text = skip_space(text.substr(word.size()));
  if (text.starts_with("%}") || text.starts_with("-%}") || text.starts_with("+%}")) return text;
  return std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(normalize_lines(source)), rest_(source_) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && at(tag + 1) != '{' && at(tag + 1) != '%' && at(tag + 1) != '#') {
        tag = rest_.find('{', tag + 1);
      }
      read_text(std::min(tag, rest_.size()));
      if (const auto closing = after_bare_tag(rest_, "raw")) {
        read_raw(*closing);
      } else if (rest_.starts_with("{#")) {
        read_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    emit(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const { throw TemplateError("line {}: {}", line_, problem); }

  char at(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(size);
    return taken;
  }

  void skip_to(std::string_view suffix) { take(rest_.size() - suffix.size()); }
  void emit(Token::Type type, std::string_view text) { tokens_.push_back({type, std::string(text), line_}); }
  void open_tag() { take(at(2) == '-' || at(2) == '+' ? 3 : 2); }

  // Takes `mark`, with a sign before it and the space that it trims after it, if it comes next.
  bool close_tag(std::string_view mark, bool trim_line_end) {
    const char sign = at(0) == '-' || (at(0) == '+' && mark != "}}") ? at(0) : '\0';
    if (!rest_.substr(sign ? 1 : 0).starts_with(mark)) return false;
    take(sign ? 3 : 2);
    if (sign == '-') skip_to(skip_space(rest_));
    if (!sign && trim_line_end && at(0) == '\n') take(1);
    return true;
  }

  // The next `size` bytes, less the space that the tag after them strips.
  void read_text(size_t size) {
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = take(size);
    if (at(2) == '-') {
      text = strip(text, Side::kRight);
    } else if (!rest_.empty() && at(1) != '{' && at(2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || starts_line) && skip_space(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(Token::kText, text);
  }

  void read_raw(std::string_view closing) {
    skip_to(closing);
    close_tag("%}", false);
    for (size_t tag = rest_.find("{%"); tag != kNowhere; tag = rest_.find("{%", tag + 1)) {
      if (const auto end = after_bare_tag(rest_.substr(tag), "endraw")) {
        read_text(tag);
        skip_to(*end);
        close_tag("%}", true);
        return;
      }
    }
    fail("a raw block is not closed");
  }

  void read_comment() {
    open_tag();
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("a comment is not closed");
    take(end > 0 && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
    close_tag("#}", true);
  }

  void read_tag() {
    const bool is_block = at(1) == '%';
    emit(is_block ? Token::kBlockBegin : Token::kPrintBegin, rest_.substr(0, 2));
    open_tag();
    const std::string_view mark = is_block ? "%}" : "}}";
    for (int open_braces = 0;;) {
      skip_to(skip_space(rest_));
      if (rest_.empty()) fail("a tag is not closed");
      if (open_braces == 0 && close_tag(mark, is_block)) break;
      open_braces += at(0) == '{' ? 1 : at(0) == '}' ? -1 : 0;
      if (open_braces < 0) fail("unexpected \"}\"");
      read_token();
    }
    emit(Token::kTagEnd, mark);
  }

  void read_token() {
    if (is_digit(at(0))) return read_number();
    if (at(0) == '"' || at(0) == '\'') return read_string();
    if (const size_t size = name_size(); size > 0) return emit(Token::kName, take(size));
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(symbol)) return emit(Token::kSymbol, take(2));
    }
    emit(Token::kSymbol, take(1));
  }

  size_t name_size() const {
    size_t size = 0;
    for (size_t end = 0; end < rest_.size(); size = end) {
      const char32_t c = next_character(rest_, end);
      if (c < 0x80 ? !is_name_part(static_cast<char>(c)) : is_space(c)) break;
    }
    return size;
  }

  size_t skip_while(size_t offset, bool (*test)(char)) const {
    while (test(at(offset)) || (at(offset) == '_' && test(at(offset + 1)))) ++offset;
    return offset;
  }

  void read_number() {
    const bool has_base = at(0) == '0' && std::string_view("xob").find(static_cast<char>(at(1) | 0x20)) != kNowhere;
    const size_t whole = skip_while(0, has_base ? is_name_part : is_digit);
    size_t end = whole;
    if (!has_base && rest_.data()[-1] != '.') {  // In a.0.1 they are two indices.
      if (at(end) == '.' && is_digit(at(end + 1))) end = skip_while(end + 1, is_digit);
      const size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
      if ((at(end) | 0x20) == 'e' && is_digit(at(exponent))) end = skip_while(exponent, is_digit);
    }
    emit(end == whole ? Token::kInteger : Token::kFloat, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const char quote = take(1)[0];
    std::string text;
    while (!rest_.empty() && at(0) != quote) {
      if (const char c = take(1)[0]; c != '\\') {
        text += c;
      } else {
        read_escape(text);
      }
    }
    if (rest_.empty()) fail("a string is not closed");
    take(1);
    emit(Token::kString, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const size_t hex_digits = at(0) == 'x' ? 2 : at(0) == 'u' ? 4 : at(0) == 'U' ? 8 : 0;
    if (const size_t index = kLetters.find(at(0)); index != kNowhere) {
      text += kMeanings[index];
      take(1);
    } else if (hex_digits > 0 || (at(0) >= '0' && at(0) <= '7')) {
      if (hex_digits > 0) take(1);
      const std::string_view digits = rest_.substr(0, hex_digits > 0 ? hex_digits : 3);
      uint32_t code = 0;
      const size_t used =
          std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits > 0 ? 16 : 8).ptr -
          digits.data();
      if (used < hex_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) fail("an escape is not valid");
      append_utf8(text, code);
      take(used);
    } else if (at(0) == '\n') {
      take(1);
    } else if (at(0) == 'N') {
      fail("the escape \\N is not supported");
    } else {
      text += '\\';
    }
  }

  const std::string source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (!is_utf8(source)) throw TemplateError("the template is not UTF-8");
  return Lexer(source).run();
}

}  // namespace octavo::jinja
