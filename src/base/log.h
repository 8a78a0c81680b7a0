// Lines for the operator, on standard error.

#pragma once

#include <string_view>
#include <utility>

#include "base/format.h"

namespace octavo {

// Control characters and what is not UTF-8 are escaped, so text from a request cannot forge a line.
void log_line(std::string_view level, std::string_view message);

template <typename... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  log_line("INFO", octavo::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> message, Args&&... args) {
  log_line("WARNING", octavo::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> message, Args&&... args) {
  log_line("ERROR", octavo::format(message, std::forward<Args>(args)...));
}

}  // namespace octavo
