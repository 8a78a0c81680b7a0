#include "base/format.h"

#include <fmt/format.h>

namespace octavo {

std::string format_erased(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (amount < 1024) return fmt::format("{:.2f} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.2f} TiB", amount);
}

}  // namespace octavo
