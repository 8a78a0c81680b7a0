// Products of INT4 and INT8 weights with inputs that are rounded to INT8.
//
// A run's sum is an exact integer, and each output adds up its runs in order, so no tile's shape can change a bit.

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

// In every lane. As integers, the magnitudes put a NaN above all else, so it reaches the outputs through the scale.
HWY_INLINE Vector largest_magnitude(const float* in, int count) {
  Word largest = hn::Zero(kWords);
  for (int i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(kWords, hn::Abs(hn::LoadU(kFloats, in + i))));
  }
  return hn::BitCast(kFloats, hn::MaxOfLanes(kWords, largest));
}

// Returns where the next run goes.
template <typename Input>
HWY_INLINE std::byte* round_run(const float* in, int count, Vector scale, std::byte* out) {
  const hn::Rebind<Input, Words> narrow;
  const Vector divisor = hn::IfThenElse(hn::Eq(scale, splat(0)), splat(1), scale);
  auto* const numbers = reinterpret_cast<Input*>(out + sizeof(RunHeader));
  Word sums = hn::Zero(kWords);
  for (int i = 0; i < count; i += kLanes) {
    const Vector ratio = hn::Clamp(hn::Div(hn::LoadU(kFloats, in + i), divisor), splat(-127), splat(127));
    const Word rounded = hn::NearestInt(ratio);
    sums = hn::Add(sums, rounded);
    const Word ordered = sizeof(Input) == 1 ? rounded : hn::Per4LaneBlockShuffle<3, 1, 2, 0>(rounded);
    hn::StoreU(hn::DemoteTo(narrow, ordered), narrow, numbers + i);
  }
  const RunHeader header = {hn::GetLane(scale), static_cast<float>(hn::ReduceSum(kWords, sums))};
  std::memcpy(out, &header, sizeof header);
  return reinterpret_cast<std::byte*>(numbers + count);
}

template <typename Input>
void round_row(const float* in, int count, const Rounding& how, std::byte* out) {
  const auto [group, run, fixed_scale] = how;
  for (int first = 0; first < count; first += group) {
    const int end = std::min(first + group, count);
    const Vector scale =
        fixed_scale > 0 ? splat(fixed_scale) : hn::Div(largest_magnitude(in + first, end - first), splat(127));
    for (int i = first; i < end; i += run) out = round_run<Input>(in + i, std::min(run, end - i), scale, out);
  }
}

using Totals = float[kTileRows][kPanelWidth];

// The integer sums of kRows rows over one run, for as many of a panel's columns at once as the registers hold. Every
// loop over them must be unrolled.
template <typename Way, int kRows>
class IntegerTile {
 public:
  static HWY_NOINLINE void multiply(int depth, const PackedSteps& steps, RoundedRows left, Totals& totals) {
    Reader reader(steps, Way::kBias);
    for (const std::byte* run = left.first_run; depth > 0; depth -= left.run) {
      const int count = Way::kRun == kPackedSteps ? kPackedSteps : std::min(left.run, depth);
      const std::byte* const lines = reader.take(count);
#pragma GCC unroll 1
      for (int column = 0; column < kPanelWidth; column += kVectors * kLanes) {
        Sums sums;
        add_lines(lines + column * sizeof(int32_t), count / line_steps(Way::kPacking), run, left.stride, sums);
        fold(sums, reader, column, run, left.stride, totals);
      }
      run += sizeof(RunHeader) + count * sizeof(typename Way::Input);
    }
  }

 private:
  static constexpr int kVectors = std::min<int>(std::bit_floor<unsigned>(kAccumulators / kRows), kPanelWidth / kLanes);
  using Reader = PanelReader<Way::kPacking>;
  using Sums = Word[kRows * kVectors];

  static HWY_INLINE void add_lines(const std::byte* line, int count, const std::byte* run, size_t stride, Sums& sums) {
    const std::byte* inputs = run + sizeof(RunHeader);
    add_line<true>(line, inputs, stride, sums);
#pragma GCC unroll 1
    for (int done = 1; done < count; ++done) {
      line += kLineBytes;
      inputs += Way::kParts * sizeof(int32_t);
      add_line<false>(line, inputs, stride, sums);
    }
  }

  template <bool kFirst>
  static HWY_INLINE void add_line(const std::byte* line, const std::byte* inputs, size_t stride, Sums& sums) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) look_ahead(line, v * kLanes);
    // The tile's shorter side stays in registers while the other passes through.
    constexpr bool kTall = kRows >= kVectors;
    constexpr int kHeld = kTall ? kVectors : kRows, kPassing = kTall ? kRows : kVectors;
#pragma GCC unroll 4
    for (int part = 0; part < Way::kParts; ++part) {
      const auto operand = [&](bool is_weights, int index) HWY_ATTR {
        if (is_weights) return Way::part(load_words(line, index * kLanes), part);
        int32_t word = 0;
        std::memcpy(&word, inputs + index * stride + part * sizeof word, sizeof word);
        return hn::Set(kWords, word);
      };
      asm volatile("" ::: "memory");  // Loading a word again for each part is free. Holding it would spill sums.
      Word held[kHeld];
#pragma GCC unroll 8
      for (int h = 0; h < kHeld; ++h) held[h] = operand(kTall, h);
#pragma GCC unroll 16
      for (int p = 0; p < kPassing; ++p) {
        const Word passing = operand(!kTall, p);
#pragma GCC unroll 8
        for (int h = 0; h < kHeld; ++h) {
          const Word weights = kTall ? held[h] : passing, input = kTall ? passing : held[h];
          Word& sum = sums[kTall ? p * kVectors + h : h * kVectors + p];
          if (kFirst && part == 0) {
            sum = Way::multiply(weights, input);
          } else {
            Way::add(weights, input, sum);
          }
        }
      }
    }
  }

  static HWY_INLINE void fold(const Sums& sums, const Reader& reader, int first_column, const std::byte* run,
                              size_t stride, Totals& totals) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const auto& header = *reinterpret_cast<const RunHeader*>(run + row * stride);
      const Vector input_scale = splat(header.scale), input_sum = splat(header.sum);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const int column = first_column + v * kLanes;
        const Vector sum = hn::ConvertTo(kFloats, Way::total(sums[row * kVectors + v]));
        const Vector centred = hn::NegMulAdd(reader.zero(column), input_sum, sum);
        float* const total = totals[row] + column;
        hn::Store(hn::MulAdd(hn::Mul(centred, input_scale), reader.scale(column), hn::Load(kFloats, total)), kFloats,
                  total);
      }
    }
  }
};

template <typename Way, int kRows = kTileRows>
HWY_INLINE void multiply_tile(const Product& product, const PackedSteps& steps, RoundedRows left, Totals& totals) {
  if (product.rows == kRows) return IntegerTile<Way, kRows>::multiply(product.depth, steps, left, totals);
  if constexpr (kRows > 1) multiply_tile<Way, kRows - 1>(product, steps, left, totals);
}

template <typename Way>
void multiply_integers(const Product& product, const PackedSteps& steps, const RoundedRows& left) {
  alignas(64) Totals totals;  // Rows of the output itself may be a multiple of 4 KiB apart, which stalls loads.
  for (int row = 0; row < product.rows; ++row) {
    std::memcpy(totals[row], product.start + row * product.start_stride, sizeof totals[row]);
  }
  multiply_tile<Way>(product, steps, left, totals);
  for (int row = 0; row < product.rows; ++row) {
    std::memcpy(product.out + row * product.out_stride, totals[row], sizeof totals[row]);
  }
}

template <typename Way>
constexpr IntegerKernels kIntegers = {Way::kRun, sizeof(typename Way::Input), round_row<typename Way::Input>,
                                      multiply_integers<Way>};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
