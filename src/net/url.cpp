#include "net/url.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/format.h"

namespace octavo {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

int default_port(bool secure) { return secure ? 443 : 80; }

bool read_number(std::string_view text, int& number, int base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) {
  const std::string scheme = lowercase(text.substr(0, text.find("//")));
  if ((scheme != "http:" && scheme != "https:") || scheme.size() == text.size()) return std::nullopt;
  if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' '; })) return std::nullopt;
  text = text.substr(0, text.find('#')).substr(scheme.size() + 2);

  Url url{.secure = scheme == "https:"};
  std::string_view authority = text.substr(0, text.find_first_of("/?"));
  url.target = text.substr(authority.size());
  if (!url.target.starts_with('/')) url.target.insert(0, 1, '/');
  if (const size_t at = authority.rfind('@'); at != kNowhere) {
    const size_t colon = std::min(authority.find(':'), at);
    url.user = percent_decode(authority.substr(0, colon));
    if (colon < at) url.password = percent_decode(authority.substr(colon + 1, at - colon - 1));
    authority.remove_prefix(at + 1);
  }
  url.port = default_port(url.secure);
  if (const size_t colon = authority.rfind(':'); colon != kNowhere && !authority.ends_with(']')) {
    if (!read_number(authority.substr(colon + 1), url.port, 10) || url.port < 1 || url.port > 0xFFFF)
      return std::nullopt;
    authority = authority.substr(0, colon);
  }
  if (authority.starts_with('[') && authority.ends_with(']')) authority = authority.substr(1, authority.size() - 2);
  url.host = lowercase(authority);
  return url.host.empty() ? std::nullopt : std::optional(url);
}

std::optional<Url> Url::resolve(std::string_view location) const {
  if (location.starts_with("//")) return parse(format("{}:{}", secure ? "https" : "http", location));
  if (location.starts_with('/')) return parse(format("{}{}", origin(), location));
  if (location.find(':') < location.find_first_of("/?")) return parse(location);
  const std::string path = target.substr(0, target.find('?'));
  return parse(format("{}{}{}", origin(), path.substr(0, path.rfind('/') + 1), location));
}

std::string Url::origin() const {
  return format("{}://{}{}", secure ? "https" : "http", host.find(':') == kNowhere ? host : format("[{}]", host),
                port == default_port(secure) ? "" : format(":{}", port));
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain =
        std::isalnum(byte) != 0 || std::string_view("-._~").find(c) != kNowhere || kept.find(c) != kNowhere;
    result += plain ? std::string(1, c) : format("%{:02X}", byte);
  }
  return result;
}

std::string percent_decode(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    int byte = 0;
    const bool escaped = text[i] == '%' && i + 2 < text.size() && read_number(text.substr(i + 1, 2), byte, 16);
    result += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return result;
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

}  // namespace octavo
