#include "text/parsers/python_literal.h"

#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "text/parsers/call_reader.h"
#include "text/parsers/json_text.h"

namespace octavo::parsers {
namespace {

constexpr int kMaxDepth = 64;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_byte(char c) { return is_name_byte(c) || c == '+'; }

// Respells a constant or a number. Whatever else the word is stays invalid.
std::string word_to_json(std::string word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  if (word == "None") return "null";
  if (std::ranges::none_of(word, is_digit)) return word;
  std::erase(word, '_');
  if (word.starts_with('+')) word.erase(0, 1);
  if (const size_t point = word.find('.'); point != std::string::npos) {
    if (!is_digit(word[point + 1])) word.insert(point + 1, 1, '0');
    if (point == 0 || word[point - 1] == '-') word.insert(point, 1, '0');
  }
  return word;
}

// Follows the structure, and leaves the spelling of numbers and escapes to be checked as JSON.
class Translator {
 public:
  explicit Translator(std::string_view source) { in_.append(source); }

  std::optional<std::string> translate(bool as_arguments) {
    const bool is_read = as_arguments ? take("(") && members(")", "=", 0) : value(0);
    return is_read && !in_.skip_spaces() && json_type_of(json_) ? std::optional(json_) : std::nullopt;
  }

 private:
  bool take(std::string_view literal) { return in_.skip_spaces() && in_.take(literal); }

  std::string word() {
    std::string text;
    in_.skip_spaces();
    in_.take_while(is_word_byte, text);
    return text;
  }

  bool value(int depth) {
    if (depth > kMaxDepth) return false;
    if (take("{")) return members("}", ":", depth + 1);
    if (take("[")) return items("]", depth + 1);
    if (take("(")) return items(")", depth + 1);
    for (const std::string_view quote : kPythonQuotes) {
      if (take(quote)) return string(quote);
    }
    const std::string text = word();
    json_ += word_to_json(text);
    return !text.empty();
  }

  // Reads elements up to the closer. A comma may follow the last.
  template <typename Element>
  bool separated(std::string_view closer, const Element& element) {
    for (bool is_first = true; !take(closer); is_first = false) {
      if (!is_first) json_ += ", ";
      if (!element()) return false;
      if (!take(",")) return take(closer);
    }
    return true;
  }

  bool items(std::string_view closer, int depth) {
    const size_t start = json_.size();
    json_ += '[';
    bool is_list = closer == "]" || (in_.skip_spaces() && in_.at(closer));
    const bool is_read = separated(closer, [&] {
      const bool is_value = value(depth);
      is_list |= in_.skip_spaces() && in_.at(",");
      return is_value;
    });
    is_list ? json_ += ']' : json_.erase(start, 1);  // Parentheses without a comma only group.
    return is_read;
  }

  bool members(std::string_view closer, std::string_view sign, int depth) {
    json_ += '{';
    const bool is_read = separated(closer, [&] {
      if (!key(sign == "=", depth) || !take(sign)) return false;
      json_ += ": ";
      return value(depth);
    });
    json_ += '}';
    return is_read;
  }

  // A number becomes a string, as in json.dumps.
  bool key(bool is_keyword, int depth) {
    const std::string text = word();
    if (text.empty()) return !is_keyword && value(depth);
    json_ += json_string(text);
    return is_keyword || json_type_of(text) == kNumber;
  }

  bool string(std::string_view quote) {
    json_ += '"';
    while (!in_.take(quote)) {
      if (!in_.has_byte()) return false;
      if (!in_.take("\\")) {
        append_escaped(json_, in_.next());
      } else if (!in_.has_byte() || !escape()) {
        return false;
      }
    }
    json_ += '"';
    return true;
  }

  bool escape() {
    constexpr std::string_view kLetters = R"(\'"abfnrtv)";
    if (in_.take("\n")) return true;
    if (in_.take("x")) return code_point(16, 2, 2);
    if (in_.take("U")) return code_point(16, 8, 8);
    if (in_.peek() >= '0' && in_.peek() <= '7') return code_point(8, 1, 3);
    if (const size_t index = kLetters.find(in_.peek()); index != std::string_view::npos) {
      in_.next();
      append_escaped(json_, "\\'\"\a\b\f\n\r\t\v"[index]);
    } else {
      json_ += in_.peek() == 'u' ? R"(\)" : R"(\\)";  // Python keeps the backslash of an unknown escape.
    }
    return true;
  }

  bool code_point(int base, size_t fewest_digits, size_t most_digits) {
    const std::string_view text = in_.rest().substr(0, most_digits);
    uint32_t code = 0;
    const size_t digits = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), code, base).ptr -
                          std::to_address(text.begin());
    if (digits < fewest_digits || code > 0x10FFFF) return false;
    in_.take(text.substr(0, digits));
    code < 0x80 ? append_escaped(json_, static_cast<char>(code)) : append_utf8(json_, code);
    return true;
  }

  Scanner in_;
  std::string json_;
};

}  // namespace

std::optional<std::string> python_value_to_json(std::string_view source) { return Translator(source).translate(false); }

std::optional<std::string> python_arguments_to_json(std::string_view source) {
  return Translator(source).translate(true);
}

}  // namespace octavo::parsers
