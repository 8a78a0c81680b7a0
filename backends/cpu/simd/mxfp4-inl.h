// Products with MXFP4 weights. Every weight is widened exactly before it is used, so a product has the same bits
// whether that happens in registers or into a strip.

#include "cpu/kernels.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

using Words = hn::RebindToSigned<Floats>;
constexpr Words kWords;

#if HWY_TARGET == HWY_AVX3
constexpr int kCodeExponent = 0;

// Calls use(step, weights) for the steps of a word. The permutation looks only at an index's last four bits.
template <typename Use>
HWY_INLINE void widen(hn::Vec<Words> word, Vector scale, const Use& use) {
  alignas(64) static constexpr float kValues[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
#pragma GCC unroll 8
  for (int step = 0; step < Mxfp4Block::kWordSteps; ++step) {
    const auto codes = step == 0 ? word : hn::ShiftRightSame(word, 4 * step);
    use(step, hn::Mul(hn::TableLookupLanes(hn::Load(kFloats, kValues), hn::Indices512<float>{codes.raw}), scale));
  }
}
#else
constexpr int kCodeExponent = 1;

// Calls use(step, weights) for the steps of a word. As 2 x + 12, the values fit a table of bytes.
template <typename Use>
HWY_INLINE void widen(hn::Vec<Words> word, Vector scale, const Use& use) {
  const hn::Repartition<int8_t, Words> bytes;
  const auto table = hn::Dup128VecFromValues(bytes, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
  const auto look_up = [&](hn::Vec<Words> codes) HWY_ATTR {
    return hn::TableLookupBytes(table, hn::And(codes, hn::Set(kWords, 0x0F0F0F0F)));
  };
  const auto even = look_up(word), odd = look_up(hn::ShiftRight<4>(word));
  const Vector offset = hn::Mul(scale, splat(-12));
#pragma GCC unroll 8
  for (int step = 0; step < Mxfp4Block::kWordSteps; ++step) {
    const auto entries = step % 2 == 0 ? even : odd;
    const auto shifted = step < 2 ? entries : hn::ShiftRightSame(entries, step / 2 * 8);
    const auto entry = step < 6 ? hn::And(shifted, hn::Set(kWords, 0xFF)) : shifted;
    use(step, hn::MulAdd(hn::ConvertTo(kFloats, entry), scale, offset));
  }
}
#endif

// Calls use(step, column, weights) for all of a block, with each column's steps in order. A scale that would be
// subnormal counts as zero.
template <typename Use>
HWY_INLINE void widen_block(const Mxfp4Block& block, const Use& use) {
  const Mxfp4Block* const upcoming = &block + 3;
  __builtin_prefetch(upcoming->exponents);
  Vector scales[kPanelWidth / kLanes];
#pragma GCC unroll 4
  for (int column = 0; column < kPanelWidth; column += kLanes) {
    const hn::Rebind<uint8_t, Floats> bytes;
    const auto exponents = hn::SaturatedSub(hn::LoadU(bytes, block.exponents + column), hn::Set(bytes, kCodeExponent));
    scales[column / kLanes] = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::PromoteTo(kWords, exponents)));
  }
#pragma GCC unroll 1
  for (int first = 0; first < Mxfp4Block::kSteps; first += Mxfp4Block::kWordSteps) {
    const int word = first / Mxfp4Block::kWordSteps;
#pragma GCC unroll 4
    for (int column = 0; column < kPanelWidth; column += kLanes) {
      __builtin_prefetch(upcoming->words[word] + column);
      widen(hn::LoadU(kWords, block.words[word] + column), scales[column / kLanes],
            [&](int step, Vector weights) HWY_ATTR { use(first + step, column, weights); });
    }
  }
}

inline void multiply_mxfp4_row(const Product& product) {
  Vector sums[kPanelWidth / kLanes];
#pragma GCC unroll 4
  for (int v = 0; v < kPanelWidth / kLanes; ++v) sums[v] = hn::LoadU(kFloats, product.start + v * kLanes);
  const auto* block = reinterpret_cast<const Mxfp4Block*>(product.strips[0]);
  for (const float* left = product.left; left != product.left + product.depth; left += Mxfp4Block::kSteps) {
    widen_block(*block++, [&](int step, int column, Vector weights) HWY_ATTR {
      sums[column / kLanes] = hn::MulAdd(splat(left[step]), weights, sums[column / kLanes]);
    });
  }
#pragma GCC unroll 4
  for (int v = 0; v < kPanelWidth / kLanes; ++v) hn::StoreU(sums[v], kFloats, product.out + v * kLanes);
}

inline void widen_mxfp4(const Mxfp4Block* blocks, int depth, float* strips) {
  const size_t strip_size = depth * kStripWidth;
  for (int done = 0; done < depth; done += Mxfp4Block::kSteps, strips += Mxfp4Block::kSteps * kStripWidth) {
    widen_block(*blocks++, [&](int step, int column, Vector weights) HWY_ATTR {
      hn::StoreU(weights, kFloats,
                 strips + column / kStripWidth * strip_size + strip_index<float>(step, column % kStripWidth));
    });
  }
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
