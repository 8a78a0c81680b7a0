// Products of packed weights with F32 inputs. Every weight is widened to F32 before it is used, so a product has the
// same bits whether that happens in registers or into a strip.

#include "cpu/kernels.h"
#include "cpu/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

HWY_INLINE Word shift_to_step(Word word, int step) {
  return step == 0 ? word : hn::ShiftRightSame(word, step % 4 * 8 + step / 4 * 4);
}

// Calls use(step, weights) for the steps of a word. `scale` is for twice the numbers.
template <typename Use>
HWY_INLINE void widen_mxfp4(Word word, Vector scale, const Use& use) {
#if HWY_TARGET == HWY_AVX3
  // The permutation looks only at an index's last four bits.
  alignas(64) static constexpr float kValues[] = {0, 1, 2, 3, 4, 6, 8, 12, -0.0, -1, -2, -3, -4, -6, -8, -12};
#pragma GCC unroll 8
  for (int step = 0; step < 8; ++step) {
    const hn::Indices512<float> codes = {shift_to_step(word, step).raw};
    use(step, hn::Mul(hn::TableLookupLanes(hn::Load(kFloats, kValues), codes), scale));
  }
#else
  // With 12 added, the values fit a table of bytes.
  const hn::Repartition<int8_t, Words> bytes;
  const auto table = hn::Dup128VecFromValues(bytes, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
  const Vector offset = hn::Mul(scale, splat(-12));
#pragma GCC unroll 2
  for (int first = 0; first < 8; first += 4) {
    const Word entries = hn::TableLookupBytes(table, hn::And(shift_to_step(word, first), hn::Set(kWords, 0x0F0F0F0F)));
#pragma GCC unroll 4
    for (int step = 0; step < 4; ++step) {
      const Word shifted = shift_to_step(entries, step);
      const Word entry = step < 3 ? hn::And(shifted, hn::Set(kWords, 0xFF)) : shifted;
      use(first + step, hn::MulAdd(hn::ConvertTo(kFloats, entry), scale, offset));
    }
  }
#endif
}

// Calls use(step, weights) for the steps of one vector of a line.
template <OctavoPacking kPacking, typename Use>
HWY_INLINE void widen_line(const PanelReader<kPacking>& reader, const std::byte* line, int column, const Use& use) {
  constexpr int kSteps = line_steps(kPacking);
  if constexpr (kPacking == OCTAVO_MXFP4) {
    widen_mxfp4(load_words(line, column), reader.scale(column), use);
  } else if constexpr (kPacking == OCTAVO_FP8) {
    const Vector scale = hn::Mul(reader.scale(column), splat(Fp8::kUnit));
#pragma GCC unroll 4
    for (int step = 0; step < kSteps; ++step) {
      use(step, hn::Mul(load_floats(reinterpret_cast<const Fp8*>(line) + step * kPanelWidth + column), scale));
    }
  } else {
    const Word word = load_words(line, column), mask = hn::Set(kWords, kPacking == OCTAVO_INT4 ? 0xF : 0xFF);
    const Vector scale = reader.scale(column), zero = reader.zero(column);
#pragma GCC unroll 8
    for (int step = 0; step < kSteps; ++step) {
      use(step, hn::Mul(hn::Sub(hn::ConvertTo(kFloats, hn::And(shift_to_step(word, step), mask)), zero), scale));
    }
  }
}

// Calls use(first, step, column, weights) for `depth` steps of a panel, with each column's steps in order. `step`
// counts from `first`, which starts a line.
template <OctavoPacking kPacking, typename Use>
HWY_INLINE void widen_steps(const PackedSteps& steps, size_t depth, const Use& use) {
  PanelReader<kPacking> reader(steps);
  for (size_t first = 0; first < depth;) {
    const std::byte* line = reader.next_run();
#pragma GCC unroll 1
    for (const size_t end = first + kRunSteps; first < end; first += line_steps(kPacking), line += kLineBytes) {
#pragma GCC unroll 8
      for (int column = 0; column < kPanelWidth; column += kLanes) {
        reader.look_ahead(column);
        widen_line(reader, line, column, [&](int step, Vector weights) HWY_ATTR { use(first, step, column, weights); });
      }
    }
  }
}

template <OctavoPacking kPacking>
void multiply_widened_row(const Product& product, const PackedSteps& steps) {
  Vector sums[kPanelWidth / kLanes];
#pragma GCC unroll 8
  for (int v = 0; v < kPanelWidth / kLanes; ++v) sums[v] = hn::LoadU(kFloats, product.start + v * kLanes);
  const float* const left = product.left;
  widen_steps<kPacking>(steps, product.depth, [&](size_t first, int step, int column, Vector weights) HWY_ATTR {
    sums[column / kLanes] = hn::MulAdd(splat(left[first + step]), weights, sums[column / kLanes]);
  });
#pragma GCC unroll 8
  for (int v = 0; v < kPanelWidth / kLanes; ++v) hn::StoreU(sums[v], kFloats, product.out + v * kLanes);
}

template <OctavoPacking kPacking>
void widen_strips(const PackedSteps& steps, int depth, float* strips) {
  const size_t strip_size = depth * kStripWidth;
  widen_steps<kPacking>(steps, depth, [&](size_t first, int step, int column, Vector weights) HWY_ATTR {
    float* const strip = strips + column / kStripWidth * strip_size + first * kStripWidth;
    hn::StoreU(weights, kFloats, strip + strip_index<float>(step, column % kStripWidth));
  });
}

template <OctavoPacking kPacking>
constexpr WideningKernels kWidening = {multiply_widened_row<kPacking>, widen_strips<kPacking>};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
