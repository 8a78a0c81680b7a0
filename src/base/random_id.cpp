#include "base/random_id.h"

#include "base/entropy.h"

namespace octavo {

std::string random_id(std::string_view prefix, size_t length) {
  constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  constexpr size_t kDigitsPerDraw = 10;  // 64 bits hold that many.
  std::string id(prefix);
  uint64_t bits = 0;
  for (size_t i = 0; i < length; ++i) {
    bits = i % kDigitsPerDraw == 0 ? random_bits() : bits / kDigits.size();
    id += kDigits[bits % kDigits.size()];
  }
  return id;
}

}  // namespace octavo
