#include "text/jinja/printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

// fmt chooses digits and exponents as Python does, but leaves out ".0".
std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  const std::string text = format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

class ReprWriter {
 public:
  explicit ReprWriter(Heap& heap) : heap_(heap) {}

  Value finish() { return heap_.string(text_); }

  void write(const Value& value) {
    const Heap::Nesting nesting(heap_);
    switch (value.kind()) {
      case Kind::kUndefined: return put("Undefined");
      case Kind::kNone: return put("None");
      case Kind::kBool: return put(value.truthy() ? "True" : "False");
      case Kind::kInteger: return put(format("{}", value.integer()));
      case Kind::kFloat: return put(float_text(value.real()));
      case Kind::kString: return write_string(value.text());
      case Kind::kList: return write_items("[", value, "]");
      case Kind::kTuple: return write_items("(", value, value.items().size() == 1 ? ",)" : ")");
      case Kind::kDict: return write_entries("{", value, "}");
      case Kind::kNamespace: return write_entries("<Namespace {", value, "}>");
      default: return put(format("<{}>", value.type_name()));  // Python would mostly print an address.
    }
  }

 private:
  void put(std::string_view text) { heap_.append(text_, text); }

  void write_string(std::string_view text) {
    const bool use_double = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
    const std::string_view quote = use_double ? "\"" : "'";
    heap_.step(text.size() / 4);
    put(quote);
    for (size_t end = 0; end < text.size();) {
      const size_t begin = end;
      const uint32_t c = next_character(text, end);
      const std::string_view character = text.substr(begin, end - begin);
      if (c == '\n' || c == '\r' || c == '\t') {
        put(c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
      } else if (!is_printable(c)) {
        put(c < 0x100 ? format("\\x{:02x}", c) : c < 0x10000 ? format("\\u{:04x}", c) : format("\\U{:08x}", c));
      } else {
        if (c == '\\' || character == quote) put("\\");
        put(character);
      }
    }
    put(quote);
  }

  void write_items(std::string_view open, const Value& value, std::string_view close) {
    put(open);
    for (std::string_view separator; const Value& item : value.items()) {
      put(std::exchange(separator, ", "));
      write(item);
    }
    put(close);
  }

  void write_entries(std::string_view open, const Value& value, std::string_view close) {
    put(open);
    for (std::string_view separator; const auto& [key, item] : value.as<Dict>().entries()) {
      put(std::exchange(separator, ", "));
      write(key);
      put(": ");
      write(item);
    }
    put(close);
  }

  Heap& heap_;
  std::string text_;
};

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style) : heap_(heap), style_(style) {}

  Value finish() { return heap_.string(text_); }

  void write(const Value& value, int level) {
    const Heap::Nesting nesting(heap_);
    if (value.is(Kind::kString)) {
      write_string(value.text());
    } else if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
      write_members("[", value.items(), "]", level, [&](const Value& item) { write(item, level + 1); });
    } else if (value.is(Kind::kDict)) {
      std::span<const Value> keys = iterate(heap_, value);
      if (style_.sort_keys) keys = sort_by(heap_, keys, keys, false).items();
      write_members("{", keys, "}", level, [&](const Value& key) {
        write_string(key.is(Kind::kString) ? key.text() : scalar(key));
        put(style_.key_separator);
        write(*value.as<Dict>().find(heap_, key), level + 1);
      });
    } else {
      put(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.truthy() ? "true" : "false";
    if (value.is(Kind::kInteger)) return format("{}", value.integer());
    if (!value.is(Kind::kFloat)) value.mismatch("a value that JSON can hold");
    if (std::isfinite(value.real())) return float_text(value.real());
    return std::isnan(value.real()) ? "NaN" : value.real() > 0 ? "Infinity" : "-Infinity";
  }

  void put(std::string_view text) { heap_.append(text_, text); }

  void new_line(int level) {
    if (!style_.indent) return;
    put("\n");
    heap_.step(level);
    for (int i = 0; i < level; ++i) put(*style_.indent);
  }

  template <typename WriteMember>
  void write_members(std::string_view open, std::span<const Value> members, std::string_view close, int level,
                     const WriteMember& write_member) {
    put(open);
    for (std::string_view separator; const Value& member : members) {
      put(std::exchange(separator, style_.item_separator));
      new_line(level + 1);
      write_member(member);
    }
    if (!members.empty()) new_line(level);
    put(close);
  }

  void write_string(std::string_view text) {
    constexpr std::u32string_view kSpecial = U"\"\\\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\bfnrt";
    put("\"");
    size_t done = 0;
    for (size_t end = 0; end < text.size();) {
      const size_t begin = end;
      const uint32_t c = next_character(text, end);
      if (c >= ' ' && c != '"' && c != '\\' && (c < 0x7F || !style_.ensure_ascii)) continue;
      heap_.step();
      put(text.substr(done, begin - done));
      done = end;
      if (const size_t index = kSpecial.find(c); index != std::u32string_view::npos) {
        put(std::string{'\\', kLetters[index]});
      } else if (c < 0x10000) {
        put(format("\\u{:04x}", c));
      } else {
        put(format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF)));
      }
    }
    put(text.substr(done));
    put("\"");
  }

  Heap& heap_;
  const JsonStyle& style_;
  std::string text_;
};

// Removes leading digits from `text`, and returns their value.
std::optional<int> take_number(std::string_view& text) {
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

bool take(std::string_view& text, char symbol) {
  if (!text.starts_with(symbol)) return false;
  text.remove_prefix(1);
  return true;
}

// Removes what follows a % from `pattern`, and applies it.
std::string convert(Heap& heap, std::string_view& pattern, const Value& value) {
  const bool left = take(pattern, '-');
  const bool zeros = take(pattern, '0');
  const size_t width = take_number(pattern).value_or(0);
  const int precision = take(pattern, '.') ? take_number(pattern).value_or(0) : -1;
  const bool is_text = pattern.starts_with('s') || pattern.starts_with('r');
  std::string text;
  if (is_text) {
    text = (pattern.starts_with('s') ? to_str(heap, value) : to_repr(heap, value)).text();
    if (precision >= 0) text.resize(offset_of(text, precision));
  } else if (precision < 0 && (pattern.starts_with('d') || pattern.starts_with('i'))) {
    text = format("{}", truncate(value));
  } else if (precision < 0 && pattern.starts_with('x')) {
    text = format("{:x}", value.integer());
  } else if (pattern.starts_with('f')) {
    text = format("{:.{}f}", value.real(), precision < 0 ? 6 : precision);
  } else {
    throw TemplateError("the conversion %{:.1} is not supported", pattern);
  }
  pattern.remove_prefix(1);
  const size_t padding = width - std::min(width, count_characters(text));
  if (left) return text.append(padding, ' ');
  return zeros && !is_text ? text.insert(text.starts_with('-') ? 1 : 0, padding, '0') : text.insert(0, padding, ' ');
}

}  // namespace

Value to_str(Heap& heap, const Value& value) {
  if (value.is(Kind::kString)) return value;
  return value.is(Kind::kUndefined) ? Value::string("") : to_repr(heap, value);
}

Value to_repr(Heap& heap, const Value& value) {
  ReprWriter writer(heap);
  writer.write(value);
  return writer.finish();
}

Value to_json(Heap& heap, const Value& value, const JsonStyle& style) {
  JsonWriter writer(heap, style);
  writer.write(value, 0);
  return writer.finish();
}

Value format_percent(Heap& heap, std::string_view pattern, const Value& values) {
  std::span<const Value> rest = values.is(Kind::kTuple) ? values.items() : std::span(&values, 1);
  std::string text;
  for (size_t at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    heap.step();
    heap.append(text, pattern.substr(0, at));
    pattern.remove_prefix(at + 1);
    if (take(pattern, '%')) {
      text += '%';
      continue;
    }
    if (rest.empty()) throw TemplateError("too few arguments for the format string");
    heap.append(text, convert(heap, pattern, rest.front()));
    rest = rest.subspan(1);
  }
  if (!rest.empty()) throw TemplateError("too many arguments for the format string");
  heap.append(text, pattern);
  return heap.string(text);
}

Value format_braces(Heap& heap, std::string_view pattern, const Arguments& arguments) {
  std::string text;
  size_t next = 0;
  for (size_t at = pattern.find_first_of("{}"); at != std::string_view::npos; at = pattern.find_first_of("{}")) {
    heap.step();
    heap.append(text, pattern.substr(0, at));
    const char brace = pattern[at];
    pattern.remove_prefix(at + 1);
    if (take(pattern, brace)) {
      text += brace;
      continue;
    }
    const size_t close = pattern.find('}');
    if (brace == '}' || close == std::string_view::npos) throw TemplateError("a format string has a single {}", brace);
    const std::string_view name = pattern.substr(0, close);
    std::string_view rest = name;
    const size_t index = name.empty() ? next++ : take_number(rest).value_or(0);
    const Value* value = arguments.find(name);
    if (rest.empty() && index < arguments.positional.size()) value = &arguments.positional[index];
    if (value == nullptr) throw TemplateError("the format field {:.80?} has no argument, or is not supported", name);
    heap.append(text, to_str(heap, *value).text());
    pattern.remove_prefix(close + 1);
  }
  heap.append(text, pattern);
  return heap.string(text);
}

}  // namespace octavo::jinja
