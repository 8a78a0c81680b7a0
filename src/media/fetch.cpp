#include "media/fetch.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "net/url.h"

namespace octavo::media {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxBytes = 64 << 20;
constexpr int kMaxRedirects = 5;

std::chrono::milliseconds read_time_limit() {
  const std::string text = environment_variable({"OCTAVO_IMAGE_FETCH_TIMEOUT", "VLLM_IMAGE_FETCH_TIMEOUT"}, "10");
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds >= 0.001 && seconds <= 3600)) {
    throw InvalidArgument(
        "", "OCTAVO_IMAGE_FETCH_TIMEOUT or VLLM_IMAGE_FETCH_TIMEOUT must be up to 3600 seconds, not '{}'", text);
  }
  return std::chrono::milliseconds(static_cast<int64_t>(1000 * seconds));
}

// As Url spells it.
std::string read_host(const std::string& given) {
  constexpr const char* kFlag = "allowed-media-domains";
  const bool is_bare_ipv6 = std::ranges::count(given, ':') > 1 && !given.starts_with('[');
  const std::optional<Url> url = Url::parse(format("http://{}:1", is_bare_ipv6 ? '[' + given + ']' : given));
  const bool has_port = std::ranges::count(given, ':') == 1 || given.find("]:") != std::string::npos;
  if (!url || has_port || given.find_first_of("/@?#*,") != std::string::npos) {
    throw InvalidArgument(kFlag, "--{} takes hosts' exact names or addresses, such as example.org, not '{}'", kFlag,
                          given);
  }
  return url->host;
}

fs::path read_root(const std::string& given) {
  constexpr const char* kFlag = "allowed-local-media-path";
  if (given.empty()) return {};
  std::error_code error;
  fs::path root = fs::canonical(given, error);
  if (!fs::is_directory(root, error)) throw InvalidArgument(kFlag, "--{} must be a folder, not '{}'", kFlag, given);
  return root;
}

constexpr int8_t kNoDigit = -1;
constexpr auto kBase64Digits = [] {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int8_t, 256> digits{};
  digits.fill(kNoDigit);
  for (size_t i = 0; i < kAlphabet.size(); ++i) digits[kAlphabet[i]] = static_cast<int8_t>(i);
  digits['-'] = digits['+'];
  digits['_'] = digits['/'];
  return digits;
}();

// In either alphabet, wrapped in lines or not, and padded or not.
std::string decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  int count = 0;
  for (const char& character : text) {
    const int8_t digit = kBase64Digits[static_cast<unsigned char>(character)];
    if (digit == kNoDigit) {
      if (std::string_view(" \t\r\n").find(character) != std::string_view::npos) continue;
      throw Error("its data is not base64, from character {} on", &character - text.data() + 1);
    }
    bits = bits << 6 | digit;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

// The type that it declares is often wrong, and the bytes show the true one.
std::string read_data(std::string_view location) {
  const size_t comma = location.find(',');
  if (comma == std::string_view::npos || !lowercase(location.substr(0, comma)).ends_with(";base64")) {
    throw Error("a data URL must begin like data:image/png;base64,");
  }
  const std::string_view data = location.substr(comma + 1);
  return data.find('%') == std::string_view::npos ? decode_base64(data) : decode_base64(percent_decode(data));
}

}  // namespace

Fetcher::Fetcher(const MediaOptions& options)
    : policy_{.max_bytes = kMaxBytes, .max_redirects = kMaxRedirects, .time_limit = read_time_limit()},
      local_root_(read_root(options.allowed_local_media_path)) {
  for (const std::string& host : options.allowed_media_domains) policy_.trusted_hosts.push_back(read_host(host));
}

std::string Fetcher::fetch(std::string_view url, const std::stop_token& stop) const {
  const size_t colon = url.substr(0, sizeof "https").find(':');
  const std::string scheme = colon == std::string_view::npos ? "" : lowercase(url.substr(0, colon));
  if (scheme == "data") return read_data(url.substr(colon + 1));
  if (scheme == "file") return read_local(url.substr(colon + 1));
  if (scheme == "http" || scheme == "https") return download(url, policy_, stop);
  throw Error("its URL must begin with data:, http:, https: or file:");
}

std::string Fetcher::read_local(std::string_view location) const {
  if (local_root_.empty()) throw Error("a file: URL needs --allowed-local-media-path");
  if (location.starts_with("//localhost/")) location.remove_prefix(location.find('/', 2));
  if (location.starts_with("///")) location.remove_prefix(2);
  const std::string path = percent_decode(location);
  if (!path.starts_with('/') || path.starts_with("//") || path.find('\0') != std::string::npos) {
    throw Error("a file: URL must have an absolute path, as in file:///images/cat.png");
  }

  // Holds on to a file without opening it, which for a device or a pipe could act or block. Whatever is
  // then asked of `link` is about that one file, however its path is changed meanwhile.
  const Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
  const fs::path link = format("/proc/self/fd/{}", file.get());  // Leads nowhere if there is no such file.
  std::error_code error;
  const fs::path real = fs::read_symlink(link, error);
  // One answer for both cases, or it would tell which files exist elsewhere.
  if (error || std::ranges::mismatch(local_root_, real).in1 != local_root_.end()) {
    throw Error("there is no such file under --allowed-local-media-path");
  }
  if (!fs::is_regular_file(link, error)) throw Error("it is not a regular file");
  if (access(link.c_str(), R_OK) != 0) throw Error("the server may not read the file");
  if (fs::file_size(link, error) > kMaxBytes) throw Error("it is larger than {}", format_bytes(kMaxBytes));
  return read_file(link);
}

}  // namespace octavo::media
