// Products with strips.

#if defined(OCTAVO_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_CPU_PRODUCT_INL_H
#undef OCTAVO_CPU_PRODUCT_INL_H
#else
#define OCTAVO_CPU_PRODUCT_INL_H
#endif

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

// From one pair of a strip's steps to the next.
template <typename T>
constexpr size_t pair_stride(bool is_panel) {
  return 2 * kStripWidth * sizeof(T) * line_stride(is_panel) / kCacheLine;
}

// The vector of a strip that starts at `column`, for step kStep (0 or 1) of the pair of steps at `pair`.
template <int kStep, typename T>
HWY_INLINE Vector load_step(const std::byte* pair, bool is_panel, int column) {
  if constexpr (sizeof(T) == 4) {
    return load_floats(reinterpret_cast<const float*>(pair + kStep * line_stride(is_panel)) + column);
  } else if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const Word both = hn::LoadU(kWords, reinterpret_cast<const int32_t*>(pair) + column);
    return hn::BitCast(kFloats, kStep == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(kWords, ~0xFFFF)));
  } else {
    return load_floats(reinterpret_cast<const T*>(pair) + kStep * kStripWidth + column);
  }
}

// Fetches a share of a Product's upcoming memory into the L2 cache, in order and at an even pace.
class Fetcher {
 public:
  // For the pass over the product's steps that takes these strips.
  HWY_INLINE Fetcher(const Product& product, int first_strip, int strips)
      : step_(product.upcoming_step * strips / kPanelStrips),
        next_(product.upcoming + product.upcoming_step * product.depth * first_strip / (2 * kPanelStrips)),
        due_(next_) {}

  HWY_INLINE void advance(int pairs) {
    for (due_ += pairs * step_; next_ < due_; next_ += kCacheLine) __builtin_prefetch(next_, 0, 2);
  }

 private:
  size_t step_;
  const std::byte* next_;
  const std::byte* due_;
};

// In place. Left to choose among x86's three forms of the instruction, GCC moves sums between registers and spills
// them.
template <typename T>
HWY_INLINE void add_product(Vector a, Vector b, Vector& sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, Bf16Pair>) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// The outputs of kRows rows and kStrips strips, held in registers while whole pairs of steps are added to them. Every
// loop over them must be unrolled.
template <typename T, bool kIsPanel, int kRows, int kStrips>
class Tile {
 public:
  static HWY_INLINE void multiply(const Product& product, int first_row, int first_strip) {
    Sums sums;
    const float* start = product.start + first_row * product.start_stride + first_strip * kStripWidth;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::LoadU(kFloats, start + i / kVectors * product.start_stride + i % kVectors * kLanes);
    }

    const float* left = product.left + first_row * product.left_stride;
    const std::byte* const* run = product.strips + first_strip;
    Fetcher fetcher(product, first_strip, kStrips);
    for (int done = 0; done < product.depth; done += product.run_depth, run += kPanelStrips) {
      Strips strips;
#pragma GCC unroll 4
      for (int s = 0; s < kStrips; ++s) strips[s] = kIsPanel ? run[0] + s * kCacheLine : run[s];
      const float* const end = left + (std::min(product.run_depth, product.depth - done) & ~1);
      for (; left != end; left += 2) {
        add_step<0>(left, product.left_stride, strips, sums);
        add_step<1>(left, product.left_stride, strips, sums);
        advance(strips);
        if (kIsPanel) fetcher.advance(1);
      }
    }

    float* const out = product.out + first_row * product.out_stride + first_strip * kStripWidth;
    const size_t out_stride = product.out_stride;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(sums[i], kFloats, out + i / kVectors * out_stride + i % kVectors * kLanes);
    }
  }

 private:
  static constexpr int kVectors = kStrips * kStripWidth / kLanes;
  using Sums = Vector[kRows * kVectors];
  using Strips = const std::byte* [kStrips];

  static HWY_INLINE void advance(Strips& strips) {
    constexpr size_t kAhead = 512;  // For the cache's strips. It only hinders a panel, which is read in order.
#pragma GCC unroll 4
    for (int s = 0; s < kStrips; ++s) {
      if (!kIsPanel) __builtin_prefetch(strips[s] + kAhead);
      strips[s] += pair_stride<T>(kIsPanel);
    }
  }

  template <int kStep>
  static HWY_INLINE void add_step(const float* left, size_t left_stride, const Strips& strips, Sums& sums) {
    left += kStep;
    asm("" : "+r"(left));  // Or else GCC keeps an offset for each row and step, and runs out of registers.
    const auto factor = [&](int row) HWY_ATTR { return splat(left[row * left_stride]); };
    const auto right = [&](int v) HWY_ATTR {
      return load_step<kStep, T>(strips[v * kLanes / kStripWidth], kIsPanel, v * kLanes % kStripWidth);
    };
    // The tile's shorter side stays in registers while the other passes through.
    constexpr bool kTall = kRows >= kVectors;
    constexpr int kHeld = kTall ? kVectors : kRows, kPassing = kTall ? kRows : kVectors;
    Vector held[kHeld];
#pragma GCC unroll 16
    for (int h = 0; h < kHeld; ++h) held[h] = kTall ? right(h) : factor(h);
#pragma GCC unroll 16
    for (int p = 0; p < kPassing; ++p) {
      const Vector passing = kTall ? factor(p) : right(p);
#pragma GCC unroll 16
      for (int h = 0; h < kHeld; ++h) {
        add_product<T>(held[h], passing, sums[kTall ? p * kVectors + h : h * kVectors + p]);
      }
    }
  }
};

// Narrower tiles take the strips that would leave half of one idle, as the end of a head or a low rank does. Only the
// last panel of a weight could gain by that.
template <typename T, bool kIsPanel, int kRows, int kStrips>
HWY_INLINE void multiply_strips(const Product& product, int first_row, int strip) {
  constexpr int kNarrower = kIsPanel ? 0 : kStrips / 2;
  for (; strip + kNarrower < product.strip_count; strip += kStrips) {
    Tile<T, kIsPanel, kRows, kStrips>::multiply(product, first_row, strip);
  }
  if constexpr (kNarrower > 0) multiply_strips<T, kIsPanel, kRows, kNarrower>(product, first_row, strip);
}

// Takes as many strips at once as the registers hold, since few rows need many to hide the latency of their sums.
template <typename T, bool kIsPanel, int kRows>
HWY_NOINLINE void multiply_rows(const Product& product, int first_row) {
  constexpr int kFit = kAccumulators * kLanes / (kRows * kStripWidth);
  constexpr int kStrips = kFit >= 4 ? 4 : kFit >= 2 ? 2 : 1;
  multiply_strips<T, kIsPanel, kRows, kStrips>(product, first_row, 0);
}

template <typename T, bool kIsPanel, int kRows = std::min(kTileRows, kAccumulators* kLanes / kStripWidth)>
HWY_INLINE void multiply_from(const Product& product, int row) {
  for (; row + kRows <= product.rows; row += kRows) multiply_rows<T, kIsPanel, kRows>(product, row);
  if constexpr (kRows > 1) multiply_from<T, kIsPanel, kRows - 1>(product, row);
}

// All but an odd last step. Panels of FP8 are packed, and never come here.
template <typename T>
void multiply_even(const Product& product) {
  product.is_panel ? multiply_from<T, sizeof(T) != 1>(product, 0) : multiply_from<T, false>(product, 0);
}

// For the steps that do not come in pairs. Outside the tile, where a second exit from the loop would cost registers.
template <typename T>
HWY_NOINLINE void add_steps(const Product& product, int begin, int end) {
  const int run = begin / product.run_depth, run_start = run * product.run_depth;
  const bool is_panel = product.is_panel;
  for (int column = 0; column < product.strip_count * kStripWidth; column += kLanes) {
    const std::byte* const strip = product.strips[run * kPanelStrips + column / kStripWidth];
    for (int row = 0; row < product.rows; ++row) {
      float* const out = product.out + row * product.out_stride + column;
      Vector sum = hn::LoadU(kFloats, out);
      for (int step = begin; step < end; ++step) {
        const std::byte* const pair = strip + (step - run_start) / 2 * pair_stride<T>(is_panel);
        const int lane = column % kStripWidth;
        const Vector right =
            step % 2 == 0 ? load_step<0, T>(pair, is_panel, lane) : load_step<1, T>(pair, is_panel, lane);
        sum = hn::MulAdd(splat(product.left[row * product.left_stride + step]), right, sum);
      }
      hn::StoreU(sum, kFloats, out);
    }
  }
}

template <typename T>
void multiply(const Product& product) {
  multiply_even<T>(product);
  if (product.depth % 2 != 0) add_steps<T>(product, product.depth - 1, product.depth);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
