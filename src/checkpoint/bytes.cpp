#include "checkpoint/bytes.h"

namespace octavo {

std::string printable(std::string_view text) {
  constexpr size_t kLimit = 200;
  std::string result;
  for (const char c : text.substr(0, kLimit)) {
    result += c >= ' ' && c <= '~' ? std::string(1, c) : format("\\x{:02x}", static_cast<unsigned char>(c));
  }
  return text.size() > kLimit ? result + "..." : result;
}

Bytes ByteReader::take(uint64_t count) {
  if (count > rest().size()) {
    throw Error("truncated or damaged: {} bytes are needed at offset {}, but only {} follow", count, position_,
                rest().size());
  }
  position_ += count;
  return bytes_.subspan(position_ - count, count);
}

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) throw Error("its size overflows 64 bits");
  return result;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw Error("its size overflows 64 bits");
  return result;
}

}  // namespace octavo
