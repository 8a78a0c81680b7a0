// Reading binary files that may be damaged. Failures throw Error; the caller adds the file's name.

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace octavo {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian and are not swapped");

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// Text from a file, made short and safe for a one-line message.
std::string printable(std::string_view text);

class ByteReader {
 public:
  explicit ByteReader(Bytes bytes, uint64_t start = 0) : bytes_(bytes) { take(start); }

  Bytes take(uint64_t count);

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  Bytes rest() const { return bytes_.subspan(position_); }
  size_t position() const { return position_; }

 private:
  Bytes bytes_;
  size_t position_ = 0;
};

// Of sizes from a file. They throw if the result is 2^63 or more.
int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);

}  // namespace octavo
