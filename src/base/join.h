#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/format.h"

namespace octavo {

// The items, or what `show` gives for each, as text with the separator between them.
template <typename Items, typename Show = std::identity>
std::string join(const Items& items, std::string_view separator, const Show& show = {}) {
  std::string text;
  for (const auto& item : items) text += octavo::format("{}{}", text.empty() ? "" : separator, std::invoke(show, item));
  return text;
}

}  // namespace octavo
