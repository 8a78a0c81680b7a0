// Reading a packed panel.

#if defined(OCTAVO_CPU_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_CPU_PANEL_INL_H
#undef OCTAVO_CPU_PANEL_INL_H
#else
#define OCTAVO_CPU_PANEL_INL_H
#endif

#include "cpu/packed.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

// Walks down a panel, holding the current group's scales and zeros as floats.
template <OctavoPacking kPacking>
class PanelReader {
 public:
  // `bias` is taken off every zero.
  HWY_INLINE explicit PanelReader(const PackedSteps& steps, int bias = 0)
      : layout_(steps.layout),
        bias_(bias),
        line_(steps.panel + layout_.line_offset(steps.first)),
        fetched_(line_ + kLookAhead),
        steps_left_(layout_.group - steps.first % layout_.group) {
    for (int column = 0; column < kPanelWidth; column += kLanes) {
      hn::Store(splat(middle_number(kPacking) - bias), kFloats, zeros_ + column);
    }
    read_group(steps.panel + layout_.group_offset(steps.first));
  }

  // The lines of the next run.
  HWY_INLINE const std::byte* next_run() {
    if (steps_left_ == 0) {
      read_group(line_);
      line_ += layout_.lines_at();
      for (; fetched_ < line_ + kLookAhead; fetched_ += kCacheLine) __builtin_prefetch(fetched_, 0, 2);
      steps_left_ = layout_.group;
    }
    const std::byte* const lines = line_;
    line_ += kRunSteps / line_steps(kPacking) * kLineBytes;
    steps_left_ -= kRunSteps;
    return lines;
  }

  // To be called for each vector of a line that is read. Memory is fetched in order, however it is read.
  HWY_INLINE void look_ahead(int column) {
    if (column % kStripWidth != 0) return;
    __builtin_prefetch(fetched_, 0, 2);
    fetched_ += kCacheLine;
  }

  HWY_INLINE Vector scale(int column) const { return hn::Load(kFloats, scales_ + column); }
  HWY_INLINE Vector zero(int column) const { return hn::Load(kFloats, zeros_ + column); }

 private:
  template <typename T>
  HWY_INLINE void read_scales(const std::byte* group) {
#pragma GCC unroll 4
    for (int column = 0; column < kPanelWidth; column += kLanes) {
      hn::Store(load_floats(reinterpret_cast<const T*>(group) + column), kFloats, scales_ + column);
    }
  }

  HWY_INLINE void read_group(const std::byte* group) {
    if constexpr (kPacking == OCTAVO_MXFP4) return read_exponents(group);
    if (kPacking == OCTAVO_FP8 || layout_.scale_type == OCTAVO_F32) {
      read_scales<float>(group);
    } else if (layout_.scale_type == OCTAVO_BF16) {
      read_scales<hwy::bfloat16_t>(group);
    } else {
      read_scales<hwy::float16_t>(group);
    }
    if (!layout_.has_zeros) return;
    const std::byte* const zeros = group + layout_.zeros_at();
#pragma GCC unroll 4
    for (int column = 0; column < kPanelWidth; column += kLanes) {
      const Word zero = hn::Sub(hn::PromoteTo(kWords, load_bytes(zeros + column)), hn::Set(kWords, bias_));
      hn::Store(hn::ConvertTo(kFloats, zero), kFloats, zeros_ + column);
    }
  }

  // The scales of E2M1 numbers that have been doubled. One that would be subnormal counts as zero.
  HWY_INLINE void read_exponents(const std::byte* group) {
#pragma GCC unroll 4
    for (int column = 0; column < kPanelWidth; column += kLanes) {
      const auto exponents = hn::SaturatedSub(load_bytes(group + column), hn::Set(kBytes, 1));
      hn::Store(hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::PromoteTo(kWords, exponents))), kFloats, scales_ + column);
    }
  }

  alignas(64) float scales_[kPanelWidth];
  alignas(64) float zeros_[kPanelWidth];
  PanelLayout layout_;
  int bias_;
  const std::byte* line_;
  const std::byte* fetched_;
  int steps_left_;
};

HWY_INLINE Word load_words(const std::byte* line, int column) {
  return hn::LoadU(kWords, reinterpret_cast<const int32_t*>(line) + column);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
