#include "base/dtype.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace octavo {
namespace {

struct F32 {
  using Bits = float;
  static float widen(float value) { return value; }
  static float narrow(float value) { return value; }
};

struct BF16 {
  using Bits = uint16_t;
  static float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  static uint16_t narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (std::isnan(value)) return static_cast<uint16_t>((bits >> 16) | 0x40);
    return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
  }
};

struct F16 {
  using Bits = uint16_t;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static float widen(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7FFFU;
    const float value = magnitude < 0x400
                            ? static_cast<float>(magnitude) * 0x1p-24F
                            : std::bit_cast<float>((magnitude << 13) + kRebias * (magnitude < 0x7C00 ? 1 : 2));
    return (bits & 0x8000) != 0 ? -value : value;
  }

  static uint16_t narrow(float value) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
    return static_cast<uint16_t>(sign | narrow_magnitude(std::fabs(value)));
  }

  static uint32_t narrow_magnitude(float value) {
    if (std::isnan(value)) return 0x7E00;
    if (value >= 65520.0F) return 0x7C00;
    // The last place of 0.5F is worth 2^-24, as a subnormal's is, so the addition rounds.
    if (value < 0x1p-14F) return std::bit_cast<uint32_t>(value + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    const uint32_t bits = std::bit_cast<uint32_t>(value) - kRebias;
    return (bits + 0xFFF + ((bits >> 13) & 1)) >> 13;
  }
};

template <typename Work>
void with_format(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::kF32: return work(F32{});
    case DType::kF16: return work(F16{});
    case DType::kBF16: return work(BF16{});
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  return dtype == DType::kF32 ? "float32" : dtype == DType::kF16 ? "float16" : "bfloat16";
}

std::optional<DType> parse_dtype(std::string_view name) {
  if (name == "float32" || name == "float") return DType::kF32;
  if (name == "float16" || name == "half") return DType::kF16;
  if (name == "bfloat16") return DType::kBF16;
  return std::nullopt;
}

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count, size_t stride) {
  if (from_type == to_type && stride == 1) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  with_format(from_type, [=]<typename From>(From) {
    with_format(to_type, [=]<typename To>(To) {
      for (size_t i = 0; i < count; ++i) {
        typename From::Bits source;
        std::memcpy(&source, static_cast<const std::byte*>(from) + i * stride * sizeof source, sizeof source);
        typename To::Bits result;
        if constexpr (std::is_same_v<From, To>) {
          result = source;
        } else {
          result = To::narrow(From::widen(source));
        }
        std::memcpy(static_cast<std::byte*>(to) + i * sizeof result, &result, sizeof result);
      }
    });
  });
}

}  // namespace octavo
