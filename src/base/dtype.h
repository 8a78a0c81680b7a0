// The floating-point types of weights and values.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace octavo {

enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t size_of(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

// "float32", "float16" or "bfloat16".
std::string_view name_of(DType dtype);

// Reads those names, and "float" and "half".
std::optional<DType> parse_dtype(std::string_view name);

// Rounds to nearest, ties to even. Neither side need be aligned. `stride` is the distance between
// the source's elements, in elements.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count, size_t stride = 1);

}  // namespace octavo
