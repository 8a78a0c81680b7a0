#include "server/json_writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/format.h"
#include "base/utf8.h"

namespace octavo::server {
namespace {

bool is_plain(char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; }

// Appends the first character, and returns its length.
size_t append_escaped(std::string& out, std::string_view text) {
  if (const Utf8Scan scan = scan_utf8(text); scan.status != Utf8Scan::kValid) {
    out += kReplacementCharacter;
    return scan.size;
  }
  size_t length = 0;
  const uint32_t code = next_character(text, length);
  if (code == '"' || code == '\\') {
    out += {'\\', text.front()};
  } else if (code == '\n') {
    out += "\\n";
  } else if (code < ' ' || code == 0x85 || code == 0x2028 || code == 0x2029) {
    // JSON allows the last three, but some readers of event streams take them for line breaks.
    out += format("\\u{:04x}", code);
  } else {
    out += text.substr(0, length);
  }
  return length;
}

}  // namespace

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_ += ':';
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  if (!std::isfinite(number)) return value(nullptr);
  std::array<char, 32> buffer{};
  const std::string_view text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number).ptr);
  literal(text);
  if (text.find_first_of(".e") == std::string_view::npos) out_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  literal("\"");
  while (!text.empty()) {
    const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    out_ += text.substr(0, plain);
    text.remove_prefix(plain);
    if (!text.empty()) text.remove_prefix(append_escaped(out_, text));
  }
  out_ += '"';
  return *this;
}

JsonWriter& JsonWriter::value(std::span<const int32_t> numbers) {
  begin_array();
  for (const int32_t number : numbers) value(number);
  return end_array();
}

JsonWriter& JsonWriter::null_fields(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) field(name, nullptr);
  return *this;
}

JsonWriter& JsonWriter::literal(std::string_view text) {
  if (needs_comma_) out_ += ',';
  out_ += text;
  needs_comma_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  literal({&bracket, 1});
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  out_ += bracket;
  needs_comma_ = true;
  return *this;
}

}  // namespace octavo::server
