#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace octavo {

using Digest = std::array<uint8_t, 32>;

// Of the parts, one after the other.
Digest sha256(std::initializer_list<std::span<const std::byte>> parts);

std::string to_hex(std::span<const uint8_t> bytes);

// A fast scrambling that is not secure. It maps no two numbers to the same one.
constexpr uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 33)) * 0xFF51AFD7ED558CCD;
  x = (x ^ (x >> 33)) * 0xC4CEB9FE1A85EC53;
  return x ^ (x >> 33);
}

}  // namespace octavo
