// The layout of the right-hand side of every product: weights, keys and values.
//
// A strip is 16 columns wide and any number of steps deep. A product broadcasts one number of the left-hand side for
// each step, so each output is summed in one lane, step after step, whatever the shape of the tile around it.
//
// BF16 strips interleave pairs of steps. A shift or a mask then widens a whole vector, and it is also the layout that
// the BF16 dot-product and tile instructions take.

#pragma once

#include <hwy/base.h>
#include <octavo/backend.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace octavo::cpu {

inline constexpr int kStripWidth = 16;
// The strips that one call of the product kernel covers.
inline constexpr int kPanelStrips = 4;
inline constexpr int kPanelWidth = kPanelStrips * kStripWidth;

template <typename T>
inline constexpr size_t kInterleave = std::is_same_v<T, hwy::bfloat16_t> ? 2 : 1;

template <typename T>
constexpr size_t strip_index(size_t step, size_t column) {
  return (step / kInterleave<T> * kStripWidth + column) * kInterleave<T> + step % kInterleave<T>;
}

inline constexpr size_t kCacheLine = 64;

// From one cache line of a strip to its next.
constexpr size_t line_stride(bool is_panel) { return (is_panel ? kPanelStrips : 1) * kCacheLine; }

// The strips of a weight's panel take turns, a cache line each, since memory is fastest when it is read in order.
template <typename T>
constexpr size_t panel_index(size_t step, size_t column) {
  constexpr size_t kLine = kCacheLine / sizeof(T);
  const size_t index = strip_index<T>(step, column % kStripWidth);
  return (index / kLine * kPanelStrips + column / kStripWidth) * kLine + index % kLine;
}

// An E4M3 number. Its bits are cheapest to widen as those of an F16, so kernels read it as its value over kUnit.
struct Fp8 {
  static constexpr float kUnit = 256;

  uint8_t bits;
};

// Two steps of a BF16 strip's column, or of a row that is rounded to BF16.
struct Bf16Pair {
  uint32_t bits;
};

// What a strip holds: an OctavoDType, or this.
inline constexpr int kFp8Strip = 3;

constexpr size_t element_bytes(OctavoDType dtype) { return dtype == OCTAVO_F32 ? 4 : 2; }

// Calls `visit` with a zero of the C++ type for `dtype`.
template <typename Visit>
auto with_type(OctavoDType dtype, const Visit& visit) {
  if (dtype == OCTAVO_BF16) return visit(hwy::bfloat16_t{});
  if (dtype == OCTAVO_F16) return visit(hwy::float16_t{});
  return visit(float{});
}

}  // namespace octavo::cpu
