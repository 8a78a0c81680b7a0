#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace octavo {

// The prefix, and then this many random letters and digits.
std::string random_id(std::string_view prefix, size_t length);

}  // namespace octavo
