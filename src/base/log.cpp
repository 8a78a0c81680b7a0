#include "base/log.h"

#include <array>
#include <cstdio>
#include <ctime>

namespace octavo {

void log_line(std::string_view level, std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m-%d %H:%M:%S", localtime_r(&now, &local));

  std::string line = format("{} {} ", level, stamp.data());
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    line += byte < 0x20 || byte == 0x7f ? format("\\x{:02x}", byte) : std::string(1, c);
  }
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace octavo
