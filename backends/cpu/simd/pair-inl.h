// Products of BF16 strips with rows that are rounded to BF16, by the instructions that take two steps at once.

#include "cpu/kernels.h"
#include "cpu/simd/product-inl.h"

#if HWY_TARGET == HWY_AVX3
#include "cpu/simd/amx.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

inline bool has_pairs() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return (eax & bit_AVX512BF16) != 0;
}

// Intel's vectors multiply pairs no faster than they multiply the numbers one by one.
inline bool has_fast_pairs() { return has_pairs() && !__builtin_cpu_is("intel"); }

HWY_INLINE void round_run_to_pairs(Vector first, Vector second, float* out) {
  Vector pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
  hn::StoreU(pairs, kFloats, out);
}

inline void round_to_pairs(const float* in, int count, float* out) {
  for (; count >= kRunSteps; count -= kRunSteps, in += kRunSteps, out += kLanes) {
    round_run_to_pairs(hn::LoadU(kFloats, in), hn::LoadU(kFloats, in + kLanes), out);
  }
  if (count == 0) return;
  round_run_to_pairs(hn::LoadN(kFloats, in, count), hn::LoadN(kFloats, in + kLanes, std::max(count - kLanes, 0)), out);
}

// Up to two tiles of rows times two strips. That takes all eight tiles, and loads one for each multiplication.
class TileSquare {
 public:
  HWY_INLINE explicit TileSquare(const Product& product)
      : product_(product), tile_depth_(product.run_depth % amx::kMostRows == 0 ? amx::kMostRows : amx::kMostRows / 2) {
    const int top = std::min(product.rows, amx::kMostRows), bottom = product.rows - top;
    amx::Shapes shapes;
    shapes.set(kTopRows, top, tile_depth_ * sizeof(Bf16Pair));
    shapes.set(kBottomRows, bottom, tile_depth_ * sizeof(Bf16Pair));
    for (int s = 0; s < 2; ++s) {
      shapes.set(kTopSums + s, top, kStepBytes);
      shapes.set(kBottomSums + s, bottom, kStepBytes);
      shapes.set(kStrips + s, tile_depth_, kStepBytes);
    }
    shapes.apply();
  }

  template <bool kTall>
  HWY_INLINE void multiply(int first_strip) const {
    const Product product = product_;
    load_sums<kTopSums>(first_strip);
    if (kTall) load_sums<kBottomSums>(first_strip);

    Fetcher fetcher(product, first_strip, 2);
    const std::byte* const* run = product.strips + first_strip;
    const float* left = product.left;
    // Storing a tile would otherwise wait for each of its cache lines in turn.
    const float* out = product.out + first_strip * kStripWidth;
    const float* const out_end = out + product.rows * product.out_stride;
    for (int done = 0; done < product.depth; done += product.run_depth, run += kPanelStrips) {
      const size_t end = std::min(product.run_depth, product.depth - done) * line_stride(product.is_panel);
      for (size_t at = 0; at < end; at += tile_depth_ * line_stride(product.is_panel), left += tile_depth_) {
        add_tiles<kTall>(product, left, run[0] + at, run[1] + at);
        fetcher.advance(tile_depth_ / 2);
        if (kTall && product.is_panel) look_ahead(run[0] + at);
        if (out == out_end) continue;
        __builtin_prefetch(out, 0, 2);
        __builtin_prefetch(out + kStripWidth, 0, 2);
        out += product.out_stride;
      }
    }

    store_sums<kTopSums>(first_strip);
    if (kTall) store_sums<kBottomSums>(first_strip);
  }

 private:
  // The tiles' numbers. Sums and strips take two each.
  static constexpr int kTopSums = 0, kBottomSums = 2, kTopRows = 4, kBottomRows = 5, kStrips = 6;
  static constexpr size_t kStepBytes = amx::kMostRowBytes;

  static constexpr int first_row(int sums) { return sums == kTopSums ? 0 : amx::kMostRows; }

  template <int kSums>
  HWY_INLINE void load_sums(int strip) const {
    const float* const start = product_.start + first_row(kSums) * product_.start_stride + strip * kStripWidth;
    amx::load<kSums>(start, product_.start_stride * sizeof(float));
    amx::load<kSums + 1>(start + kStripWidth, product_.start_stride * sizeof(float));
  }

  template <int kSums>
  HWY_INLINE void store_sums(int strip) const {
    float* const out = product_.out + first_row(kSums) * product_.out_stride + strip * kStripWidth;
    amx::store<kSums>(out, product_.out_stride * sizeof(float));
    amx::store<kSums + 1>(out + kStripWidth, product_.out_stride * sizeof(float));
  }

  template <bool kTall>
  static HWY_INLINE void add_tiles(const Product& product, const float* left, const std::byte* first,
                                   const std::byte* second) {
    const size_t stride = product.left_stride;
    amx::load<kTopRows>(left, stride * sizeof(float));
    amx::stream<kStrips>(first, line_stride(product.is_panel));
    amx::add_pairs<kTopSums, kTopRows, kStrips>();
    amx::stream<kStrips + 1>(second, line_stride(product.is_panel));
    amx::add_pairs<kTopSums + 1, kTopRows, kStrips + 1>();
    if (!kTall) return;
    amx::load<kBottomRows>(left + amx::kMostRows * stride, stride * sizeof(float));
    amx::add_pairs<kBottomSums, kBottomRows, kStrips>();
    amx::add_pairs<kBottomSums + 1, kBottomRows, kStrips + 1>();
  }

  // A tile is not loaded until its last use has ended, so its load should at least find the L1 cache.
  static HWY_INLINE void look_ahead(const std::byte* strips) {
    constexpr size_t kStride = line_stride(/*is_panel=*/true);
#pragma GCC unroll 16
    for (int step = 2 * amx::kMostRows; step < 3 * amx::kMostRows; ++step) {
      __builtin_prefetch(strips + step * kStride);
      __builtin_prefetch(strips + step * kStride + kCacheLine);
    }
  }

  const Product& product_;
  int tile_depth_;
};

inline void multiply_tiles(const Product& product) {
  const TileSquare square(product);
  for (int strip = 0; strip < product.strip_count; strip += 2) {
    product.rows > amx::kMostRows ? square.multiply<true>(strip) : square.multiply<false>(strip);
  }
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
