#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace octavo {

// An http or https URL.
struct Url {
  bool secure = false;
  std::string user, password;
  std::string host;  // In lower case, and without an IPv6 address's brackets.
  int port = 0;
  std::string target;  // The path and query exactly as given, since a signature may cover them.

  static std::optional<Url> parse(std::string_view text);

  // Where a Location header leads from here.
  std::optional<Url> resolve(std::string_view location) const;
  // As in "https://example.org:8443".
  std::string origin() const;
};

// Escapes all but letters, digits, "-._~" and the characters of `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");
// What is not an escape stays as it is.
std::string percent_decode(std::string_view text);

// Of ASCII letters.
std::string lowercase(std::string_view text);

}  // namespace octavo
