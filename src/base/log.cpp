#include "base/log.h"

#include <array>
#include <cstdio>
#include <ctime>

#include "base/utf8.h"

namespace octavo {
namespace {

bool is_control(std::string_view character) {
  size_t offset = 0;
  const char32_t code = next_character(character, offset);
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029;
}

}  // namespace

void log_line(std::string_view level, std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m-%d %H:%M:%S", localtime_r(&now, &local));

  std::string line = format("{} {} ", level, stamp.data());
  while (!message.empty()) {
    const auto [status, size] = scan_utf8(message);
    const std::string_view character = message.substr(0, size);
    message.remove_prefix(size);
    if (status == Utf8Scan::kValid && !is_control(character)) {
      line += character;
      continue;
    }
    for (const char byte : character) line += format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace octavo
