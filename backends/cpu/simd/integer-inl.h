// Products of INT4 and INT8 weights with inputs that are rounded to INT8.

#if defined(OCTAVO_CPU_INTEGER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_CPU_INTEGER_INL_H
#undef OCTAVO_CPU_INTEGER_INL_H
#else
#define OCTAVO_CPU_INTEGER_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/simd/dot-inl.h"
#include "cpu/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

// As integers, the magnitudes put a NaN above all else, so it reaches the outputs through the scale.
HWY_INLINE float largest_magnitude(const float* in, int count) {
  Word largest = hn::Zero(kWords);
  for (int i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(kWords, hn::Abs(hn::LoadU(kFloats, in + i))));
  }
  return hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kWords, largest)));
}

template <typename Number>
HWY_INLINE void round_run(const float* in, float scale, RoundedRun<Number>& run) {
  const hn::Rebind<Number, Words> narrow;
  const Vector inverse = splat(1 / std::max(scale, 0x1p-126F));
  Word sums = hn::Zero(kWords);
#pragma GCC unroll 4
  for (int i = 0; i < kRunSteps; i += kLanes) {
    const Vector ratio = hn::Mul(hn::LoadU(kFloats, in + i), inverse);
    const Word rounded = hn::NearestInt(hn::Clamp(ratio, splat(-127), splat(127)));
    sums = hn::Add(sums, rounded);
    const Word ordered = sizeof(Number) == 1 ? rounded : hn::Per4LaneBlockShuffle<3, 1, 2, 0>(rounded);
    hn::StoreU(hn::DemoteTo(narrow, ordered), narrow, run.numbers + i);
  }
  run.scale = scale;
  run.sum = static_cast<float>(hn::ReduceSum(kWords, sums));
}

// All the scales come first: the work for one run is too long a chain for the processor to overlap it with the next.
template <typename Number>
void round_row(const float* in, int count, const OctavoFormat& format, std::byte* out) {
  auto* const runs = reinterpret_cast<RoundedRun<Number>*>(out);
  const int group = format.input_group > 0 ? format.input_group : count;
  for (int first = 0; first < count; first += group) {
    const int end = std::min(first + group, count);
    const float scale = format.input_scale > 0 ? format.input_scale : largest_magnitude(in + first, end - first) / 127;
    for (int run = first / kRunSteps; run < end / kRunSteps; ++run) runs[run].scale = scale;
  }
  for (int run = 0; run < count / kRunSteps; ++run) round_run(in + run * kRunSteps, runs[run].scale, runs[run]);
}

// Adds one run's exact sums to a vector of totals.
HWY_INLINE void add_run(Word sums, Vector input_scale, Vector input_sum, Vector scale, Vector zero, float* totals) {
  const Vector exact = hn::NegMulAdd(zero, input_sum, hn::ConvertTo(kFloats, sums));
  hn::Store(hn::MulAdd(hn::Mul(exact, input_scale), scale, hn::Load(kFloats, totals)), kFloats, totals);
}

// One run of a few columns' weights. If kHeld, they are unpacked once and stay in registers while rows pass by, so
// every loop over them must be unrolled.
template <typename Way, bool kHeld>
class RunWeights {
 public:
  static constexpr int kVectors = kHeld ? 2 : std::min(kPanelWidth / kLanes, 8), kColumns = kVectors * kLanes;
  using Run = RoundedRun<typename Way::Number>;

  HWY_INLINE RunWeights(PanelReader<Way::kPacking>& reader, const std::byte* lines, int first_column)
      : reader_(reader), words_(lines + first_column * sizeof(int32_t)) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      scales_[v] = reader.scale(first_column + v * kLanes);
      zeros_[v] = reader.zero(first_column + v * kLanes);
#pragma GCC unroll 16
      for (int i = 0; i < kFactors; ++i) factors_[v][i] = kHeld ? unpack(v, i) : hn::Zero(kWords);
    }
  }

  HWY_INLINE void add_product(const Run& run, float* totals) const {
    Word sums[kVectors];  // Empty braces would not clear Highway's Arm vectors.
#pragma GCC unroll 8
    for (Word& sum : sums) sum = hn::Zero(kWords);
#pragma GCC unroll 16
    for (int i = 0; i < kFactors; ++i) {
      int32_t word = 0;
      std::memcpy(&word, reinterpret_cast<const std::byte*>(run.numbers) + i * sizeof word, sizeof word);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = Way::add(kHeld ? factors_[v][i] : unpack(v, i), hn::Set(kWords, word), sums[v]);
      }
    }
    const Vector input_scale = splat(run.scale), input_sum = splat(run.sum);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      add_run(Way::total(sums[v]), input_scale, input_sum, scales_[v], zeros_[v], totals + v * kLanes);
    }
  }

 private:
  static constexpr int kFactors = kRunSteps * sizeof(typename Way::Number) / sizeof(int32_t);

  HWY_INLINE Word unpack(int v, int index) const {
    const std::byte* const line = words_ + index / Way::kParts * kLineBytes;
    if (index % Way::kParts == 0) reader_.look_ahead(v * kLanes);
    return Way::part(load_words(line, v * kLanes), index % Way::kParts);
  }

  PanelReader<Way::kPacking>& reader_;
  const std::byte* words_;
  Word factors_[kVectors][kFactors];
  Vector scales_[kVectors], zeros_[kVectors];
};

template <typename Way, bool kManyRows>
HWY_INLINE void add_runs(const IntegerProduct& product, float* totals) {
  using Weights = RunWeights<Way, kManyRows>;
  using Run = Weights::Run;
  const int rows = kManyRows ? product.rows : 1, columns = product.columns;
  const size_t stride = product.left_stride;
  PanelReader<Way::kPacking> reader(product.right, Way::kBias);
  const std::byte* runs = product.left + product.right.first / kRunSteps * sizeof(Run);
  for (int left = product.depth; left > 0; left -= kRunSteps, runs += sizeof(Run)) {
    const std::byte* const lines = reader.next_run();
    for (int column = 0; column < columns; column += Weights::kColumns) {
      Weights weights(reader, lines, column);
      for (int row = 0; row < rows; ++row) {
        const std::byte* const run = runs + row * stride;
        if (kManyRows) __builtin_prefetch(run + 2 * sizeof(Run));
        weights.add_product(*reinterpret_cast<const Run*>(run), totals + row * kPanelWidth + column);
      }
    }
  }
}

HWY_INLINE void copy_rows(const IntegerProduct& product, const float* from, size_t from_stride, float* to,
                          size_t to_stride) {
  for (int row = 0; row < product.rows; ++row, from += from_stride, to += to_stride) {
    for_parts(product.columns, [&](auto part) HWY_ATTR { part.store(part.load(from), to); });
  }
}

template <typename Way>
HWY_NOINLINE void add_on_vectors(const IntegerProduct& product, float* totals) {
  product.rows == 1 ? add_runs<Way, false>(product, totals) : add_runs<Way, true>(product, totals);
}

template <void (*kAdd)(const IntegerProduct& product, float* totals)>
void multiply_integers(const IntegerProduct& product) {
  // The output's own rows may be a multiple of 4 KiB apart, and would then evict each other.
  alignas(64) float totals[kIntegerRows * kPanelWidth];
  if (product.columns < kPanelWidth) std::fill_n(totals, product.rows * kPanelWidth, 0.0F);
  copy_rows(product, product.start, product.start_stride, totals, kPanelWidth);
  kAdd(product, totals);
  copy_rows(product, totals, kPanelWidth, product.out, product.out_stride);
}

template <typename Way>
constexpr IntegerKernels kIntegers = {round_row<typename Way::Number>, multiply_integers<add_on_vectors<Way>>};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
