#pragma once

#include <cstdint>

namespace octavo {

using TokenId = int32_t;

}  // namespace octavo
