#pragma once

#include <cstdint>

namespace octavo {

// From the kernel. Making a std::random_device asks the CPU for its features, which a virtual machine traps.
uint64_t random_bits();

}  // namespace octavo
