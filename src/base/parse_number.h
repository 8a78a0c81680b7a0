#pragma once

#include <charconv>
#include <memory>
#include <optional>
#include <string_view>

namespace octavo {

// Nothing unless the whole text is a number that the type can hold.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

}  // namespace octavo
