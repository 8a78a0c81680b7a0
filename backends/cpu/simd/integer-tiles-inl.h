// Integer products on tiles. A run's sums are exact, so the bits are those of the vector kernels.

#include "cpu/simd/integer-inl.h"

#if HWY_TARGET == HWY_AVX3
#include "cpu/simd/amx.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

// Tiles take one run of 16 rows and a whole panel at a time, and meanwhile vectors scale the sums before those.
template <OctavoPacking kPacking>
class IntegerTiles {
 public:
  static void add(const IntegerProduct& product, float* totals) {
    if (product.rows < kRows) return add_on_vectors<Way>(product, totals);
    set_shapes();
    const int rows = product.rows;
    const size_t stride = product.left_stride;
    PanelReader<kPacking> reader(product.right);
    const std::byte* runs = product.left + product.right.first / kRunSteps * sizeof(Run);
    alignas(64) Sums sums[2];
    Unscaled last = {};
    int turn = 0;
    for (int left = product.depth; left > 0; left -= kRunSteps, runs += sizeof(Run)) {
      load_weights(reader);
      for (int done = 0; done < rows; done += kRows, turn ^= 1) {
        const int first = std::min(done, rows - kRows);  // The last tile may overlap the one before.
        multiply(runs + first * stride, stride, sums[turn]);
        last.add(stride);
        last.take(reader, runs + done * stride, sums[turn][done - first], first + kRows - done,
                  totals + done * kPanelWidth);
      }
    }
    last.add(stride);
  }

 private:
  using Way = Dot<kPacking>;
  using Run = RoundedRun<int8_t>;
  static constexpr int kRows = amx::kMostRows, kWordsDeep = kRunSteps / sizeof(int32_t);
  using Sums = int32_t[kRows][kPanelWidth];
  // The tiles' numbers. Sums take turns in those before kInputs, and each strip of the weights has its own.
  static constexpr int kInputs = 3, kWeights = 4;

  // Exact sums that have yet to join their totals.
  struct Unscaled {
    const std::byte* runs;
    const int32_t* sums;
    int rows;
    float* totals;
    Vector scales[kPanelStrips], zeros[kPanelStrips];

    HWY_INLINE void take(const PanelReader<kPacking>& reader, const std::byte* inputs, const int32_t* from, int count,
                         float* to) {
      runs = inputs;
      sums = from;
      rows = count;
      totals = to;
#pragma GCC unroll 4
      for (int s = 0; s < kPanelStrips; ++s) {
        scales[s] = reader.scale(s * kLanes);
        zeros[s] = reader.zero(s * kLanes);
      }
    }

    HWY_INLINE void add(size_t stride) const {
      for (int row = 0; row < rows; ++row) {
        const Run& run = *reinterpret_cast<const Run*>(runs + row * stride);
        __builtin_prefetch(&run + 2);
        const Vector input_scale = splat(run.scale), input_sum = splat(run.sum);
#pragma GCC unroll 4
        for (int s = 0; s < kPanelStrips; ++s) {
          const int at = row * kPanelWidth + s * kLanes;
          add_run(hn::Load(kWords, sums + at), input_scale, input_sum, scales[s], zeros[s], totals + at);
        }
      }
    }
  };

  static HWY_INLINE void set_shapes() {
    amx::Shapes shapes;
    for (int tile = 0; tile < kInputs; ++tile) shapes.set(tile, kRows, amx::kMostRowBytes);
    shapes.set(kInputs, kRows, kRunSteps);
    for (int s = 0; s < kPanelStrips; ++s) shapes.set(kWeights + s, kWordsDeep, amx::kMostRowBytes);
    shapes.apply();
  }

  static HWY_INLINE void load_weights(PanelReader<kPacking>& reader) {
    const std::byte* lines = reader.next_run();
    alignas(64) int32_t unpacked[kWordsDeep][kPanelWidth];
#pragma GCC unroll 32
    for (int i = 0; i < kWordsDeep * kPanelStrips; ++i) {
      const int word = i / kPanelStrips, column = i % kPanelStrips * kLanes;
      if (word % Way::kParts == 0) reader.look_ahead(column);
      if (kPacking != OCTAVO_INT4) continue;
      const Word words = load_words(lines + word / Way::kParts * kLineBytes, column);
      hn::Store(Way::part(words, word % Way::kParts), kWords, unpacked[word] + column);
    }
    if (kPacking == OCTAVO_INT4) lines = reinterpret_cast<const std::byte*>(unpacked);
    amx::load<kWeights>(lines, kLineBytes);
    amx::load<kWeights + 1>(lines + amx::kMostRowBytes, kLineBytes);
    amx::load<kWeights + 2>(lines + 2 * amx::kMostRowBytes, kLineBytes);
    amx::load<kWeights + 3>(lines + 3 * amx::kMostRowBytes, kLineBytes);
  }

  template <int kStrip = 0>
  static HWY_INLINE void multiply(const std::byte* runs, size_t stride, Sums& sums) {
    constexpr int kSums = kStrip % kInputs;
    if (kStrip == 0) amx::load<kInputs>(runs + offsetof(Run, numbers), stride);
    amx::zero<kSums>();
    amx::add_quads<kSums, kInputs, kWeights + kStrip>();
    amx::store<kSums>(sums[0] + kStrip * kLanes, sizeof sums[0]);
    if constexpr (kStrip + 1 < kPanelStrips) multiply<kStrip + 1>(runs, stride, sums);
  }
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
