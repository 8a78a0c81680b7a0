// fmt::format without its heavy header.

#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <string>

namespace octavo {

std::string format_erased(fmt::string_view pattern, fmt::format_args args);

template <typename... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_erased(pattern.get(), fmt::make_format_args(args...));
}

// As in "1.50 GiB".
std::string format_bytes(uint64_t bytes);

}  // namespace octavo
