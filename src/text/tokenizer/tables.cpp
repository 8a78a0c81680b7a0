#include "text/tokenizer/tables.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/utf8.h"

namespace octavo::tokenizer {
namespace {

void require_utf8(std::string_view text) {
  if (!is_utf8(text)) throw Error("the file is not UTF-8");
}

// Relies on the NUL that ends a std::string, which nothing in JSON matches.
class JsonCursor {
 public:
  explicit JsonCursor(std::string& text) : text_(text), at_(text.starts_with("\xEF\xBB\xBF") ? 3 : 0) {
    require_utf8(text);
  }

  size_t offset() const { return at_; }

  char peek() {
    const char* next = &text_[at_];
    while (*next == ' ' || *next == '\n' || *next == '\r' || *next == '\t') ++next;
    at_ = next - text_.data();
    return *next;
  }

  void expect(char symbol) {
    if (!accept(symbol)) fail(format("'{}'", symbol));
  }

  void expect_end() {
    if (peek(); at_ != text_.size()) fail("the end");
  }

  template <typename ReadItem>
  void items(char open, char close, const ReadItem& read_item) {
    expect(open);
    if (accept(close)) return;
    do read_item();
    while (accept(','));
    expect(close);
  }

  // Leaves the text as it is, so keys come with their escapes.
  template <typename ReadValue>
  void members(const ReadValue& read_value) {
    items('{', '}', [&] {
      const std::string_view key = raw_string();
      expect(':');
      read_value(key);
    });
  }

  std::string_view string() {
    expect('"');
    const size_t begin = at_;
    at_ += std::strcspn(&text_[at_], "\"\\");
    size_t end = at_;
    while (text_[at_] != '"') {
      if (text_[at_] == '\0') fail("'\"'");
      if (text_[at_] == '\\') {
        std::string character;
        append_utf8(character, escape());
        end += character.copy(&text_[end], character.size());
      } else {
        text_[end++] = text_[at_++];
      }
    }
    ++at_;
    return {&text_[begin], end - begin};
  }

  TokenId id() {
    peek();
    TokenId value = kNoToken;
    const char* end = std::from_chars(&text_[at_], text_.data() + text_.size(), value).ptr;
    if (value < 0 || value >= Vocabulary::kMaxSize) fail(format("an id from 0 to {}", Vocabulary::kMaxSize - 1));
    at_ = end - text_.data();
    return value;
  }

  // Finds the end of a value and no more: parse_json checks it later.
  void skip_value() {
    for (size_t depth = 0;;) {
      const char symbol = peek();
      if (symbol == '\0') fail("the rest of a value");
      if (depth == 0 && (symbol == ',' || symbol == '}' || symbol == ']')) return;
      if (symbol == '{' || symbol == '[') ++depth;
      if (symbol == '}' || symbol == ']') --depth;
      if (symbol == '"') {
        raw_string();
      } else {
        ++at_;
      }
    }
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    throw Error("invalid JSON at byte {}: expected {}", at_, expected);
  }

  bool accept(char symbol) {
    if (peek() != symbol) return false;
    ++at_;
    return true;
  }

  std::string_view raw_string() {
    expect('"');
    const size_t begin = at_;
    for (; text_[at_] != '"'; ++at_) {
      if (text_[at_] == '\\') ++at_;
      if (text_[at_] == '\0') fail("'\"'");
    }
    return {&text_[begin], at_++ - begin};
  }

  char32_t escape() {
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
    if (const size_t index = kLetters.find(text_[at_ + 1]); index != std::string_view::npos) {
      at_ += 2;
      return kMeanings[index];
    }
    const char32_t high = code_unit();
    if (high < 0xD800 || high > 0xDFFF) return high;
    const char32_t low = code_unit();
    if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF) fail("a surrogate pair");
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
  }

  char32_t code_unit() {
    const std::string_view digits = std::string_view(text_).substr(at_, 6);
    const char* end = digits.data() + digits.size();
    uint16_t unit = 0;
    if (digits.size() < 6 || !digits.starts_with("\\u") || std::from_chars(end - 4, end, unit, 16).ptr != end) {
      fail("an escape");
    }
    at_ += 6;
    return unit;
  }

  std::string& text_;
  size_t at_;
};

MergeRule split_rule(std::string_view rule) {
  if (std::ranges::count(rule, ' ') != 1) throw Error("the merge {:.80?} is not two tokens", rule);
  const size_t space = rule.find(' ');
  return {rule.substr(0, space), rule.substr(space + 1)};
}

std::vector<VocabularyEntry> read_vocabulary(JsonCursor& cursor) {
  std::vector<VocabularyEntry> entries;
  cursor.items('{', '}', [&] {
    const std::string_view name = cursor.string();
    cursor.expect(':');
    entries.push_back({name, cursor.id()});
  });
  return entries;
}

// Each is "a b" or ["a", "b"].
std::vector<MergeRule> read_merges(JsonCursor& cursor) {
  std::vector<MergeRule> rules;
  cursor.items('[', ']', [&] {
    if (cursor.peek() == '"') {
      rules.push_back(split_rule(cursor.string()));
      return;
    }
    cursor.expect('[');
    const std::string_view left = cursor.string();
    cursor.expect(',');
    rules.push_back({left, cursor.string()});
    cursor.expect(']');
  });
  return rules;
}

}  // namespace

Tables scan_tokenizer_json(std::string& text) {
  Tables tables;
  JsonCursor cursor(text);
  size_t copied = 0;
  const auto read_model_member = [&](std::string_view key) {
    const size_t begin = cursor.offset();
    if (key == "vocab" && cursor.peek() == '{') {
      tables.vocabulary = read_vocabulary(cursor);
    } else if (key == "merges" && cursor.peek() == '[') {
      tables.merges = read_merges(cursor);
    } else {
      cursor.skip_value();
      return;
    }
    tables.rest.append(text, copied, begin - copied).append("null");
    copied = cursor.offset();
  };
  cursor.members(
      [&](std::string_view key) { key == "model" ? cursor.members(read_model_member) : cursor.skip_value(); });
  cursor.expect_end();
  tables.rest.append(text, copied);
  return tables;
}

std::vector<VocabularyEntry> scan_vocab_json(std::string& text) {
  JsonCursor cursor(text);
  std::vector<VocabularyEntry> entries = read_vocabulary(cursor);
  cursor.expect_end();
  return entries;
}

std::vector<MergeRule> scan_merges_txt(std::string_view text) {
  require_utf8(text);
  std::vector<MergeRule> rules;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!line.empty() && !line.starts_with("#version")) rules.push_back(split_rule(line));
  }
  if (rules.empty()) throw Error("the file has no merges");
  return rules;
}

}  // namespace octavo::tokenizer
