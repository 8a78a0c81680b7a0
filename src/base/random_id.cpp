#include "base/random_id.h"

#include <cstdint>
#include <random>

namespace octavo {

std::string random_id(std::string_view prefix, size_t length) {
  constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  constexpr size_t kDigitsPerDraw = 5;  // The system's entropy is slow, and 32 bits hold that many.
  std::random_device entropy;
  std::string id(prefix);
  uint32_t bits = 0;
  for (size_t i = 0; i < length; ++i) {
    bits = i % kDigitsPerDraw == 0 ? entropy() : bits / kDigits.size();
    id += kDigits[bits % kDigits.size()];
  }
  return id;
}

}  // namespace octavo
