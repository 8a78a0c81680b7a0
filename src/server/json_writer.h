#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace octavo::server {

// Appends compact JSON to a string without building a document, since every streamed token passes
// through here. The result is valid whatever the values: bytes that are not UTF-8 become U+FFFD,
// and numbers that are not finite become null.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& begin_object() { return open('{'); }
  JsonWriter& end_object() { return close('}'); }
  JsonWriter& begin_array() { return open('['); }
  JsonWriter& end_array() { return close(']'); }
  JsonWriter& key(std::string_view name);

  JsonWriter& value(std::nullptr_t) { return literal("null"); }
  JsonWriter& value(std::same_as<bool> auto flag) { return literal(flag ? "true" : "false"); }
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  JsonWriter& value(Integer number) {
    return literal(std::to_string(number));
  }
  // The shortest text that reads back as the same double.
  JsonWriter& value(double number);
  JsonWriter& value(std::string_view text);
  JsonWriter& value(std::span<const int32_t> numbers);
  template <typename Value>
  JsonWriter& value(const std::optional<Value>& maybe) {
    return maybe ? value(*maybe) : value(nullptr);
  }

  template <typename Value>
  JsonWriter& field(std::string_view name, const Value& content) {
    return key(name).value(content);
  }
  JsonWriter& null_fields(std::initializer_list<std::string_view> names);
  // A value that is JSON already, which the caller answers for.
  JsonWriter& literal(std::string_view text);

 private:
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);

  std::string& out_;
  bool needs_comma_ = false;
};

}  // namespace octavo::server
