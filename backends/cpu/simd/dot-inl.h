// The ways in which each instruction set multiplies words of integer weights by words of input. All are exact.
//
// A way splits a word of weights into kParts parts, and multiplies each by the next word of a run's Numbers. Its sums
// hold a whole run, and are of the weights less kBias. Instructions are in assembly where their intrinsics would need a
// target of their own.

#if defined(OCTAVO_CPU_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_CPU_DOT_INL_H
#undef OCTAVO_CPU_DOT_INL_H
#else
#define OCTAVO_CPU_DOT_INL_H
#endif

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

#include "cpu/packed.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

using Shorts = hn::Repartition<int16_t, Words>;

HWY_INLINE hn::Vec<Shorts> as_shorts(Word word) { return hn::BitCast(Shorts(), word); }

// Left alone, GCC turns a chain of integer additions into a tree, which needs more registers than there are.
HWY_INLINE Word in_order(Word sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm("" : "+v"(sum.raw));
#endif
  return sum;
}

// Weights and inputs as 16-bit numbers, which any instruction set multiplies in pairs: steps 0 and 2, then 1 and 3.
template <OctavoPacking kOf>
struct ShortPairs {
  using Number = int16_t;
  static constexpr OctavoPacking kPacking = kOf;
  static constexpr int kParts = line_steps(kOf) / 2, kBias = 0;

  static HWY_INLINE Word part(Word word, int index) {
    const hn::RebindToUnsigned<Shorts> shorts;
    const int shift = index % 2 * 8 + index / 2 * 4, bits = 32 / line_steps(kOf);
    const Word shifted = shift == 0 ? word : hn::BitCast(kWords, hn::ShiftRightSame(hn::BitCast(shorts, word), shift));
    return shift + bits == 16 ? shifted : hn::And(shifted, hn::Set(kWords, ((1 << bits) - 1) * 0x10001));
  }
  static HWY_INLINE Word add(Word weights, Word inputs, Word sum) {
    return in_order(hn::Add(sum, hn::WidenMulPairwiseAdd(kWords, as_shorts(inputs), as_shorts(weights))));
  }
  static HWY_INLINE Word total(Word sum) { return sum; }
};

// Weights and inputs as bytes, four steps at a time.
template <OctavoPacking kOf, bool kSigned>
struct Quads {
  using Number = int8_t;
  static constexpr OctavoPacking kPacking = kOf;
  static constexpr int kParts = line_steps(kOf) / 4;
  static constexpr int kBias = kSigned && kOf == OCTAVO_INT8 ? 128 : 0;

  static HWY_INLINE Word part(Word word, int index) {
    if (kOf == OCTAVO_INT4) return hn::And(index == 0 ? word : hn::ShiftRight<4>(word), hn::Set(kWords, 0x0F0F0F0F));
    return kSigned ? hn::Xor(word, hn::Set(kWords, static_cast<int32_t>(0x80808080))) : word;
  }
  static HWY_INLINE Word total(Word sum) { return sum; }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

// vpmaddubsw saturates at 16 bits, which rules out INT8 weights. With INT4, eight of its results fit: 16 * 15 * 127.
struct BytePairs : Quads<OCTAVO_INT4, false> {
  static HWY_INLINE Word add(Word weights, Word inputs, Word sum) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(hn::Repartition<uint8_t, Words>(), weights),
                                                  hn::BitCast(hn::Repartition<int8_t, Words>(), inputs));
    return in_order(hn::BitCast(kWords, hn::Add(as_shorts(sum), pairs)));
  }
  static HWY_INLINE Word total(Word sum) {
    return hn::WidenMulPairwiseAdd(kWords, as_shorts(sum), hn::Set(Shorts(), 1));
  }
};

template <OctavoPacking kOf>
struct Dot : Quads<kOf, false> {
  static HWY_INLINE Word add(Word weights, Word inputs, Word sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(inputs.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(inputs.raw));
#endif
    return sum;
  }
};

template <OctavoPacking kOf>
using WithoutDot = std::conditional_t<kOf == OCTAVO_INT4, BytePairs, ShortPairs<kOf>>;

constexpr const char* kDotIsa = HWY_TARGET == HWY_AVX3 ? "avx512-vnni" : "avx2-vnni";

inline bool has_dot() {
  constexpr bool kWide = HWY_TARGET == HWY_AVX3;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, kWide ? 0 : 1, &eax, &ebx, &ecx, &edx);
  return (kWide ? ecx & bit_AVX512VNNI : eax & bit_AVXVNNI) != 0;
}

#elif HWY_TARGET == HWY_NEON_WITHOUT_AES && HWY_ARCH_ARM_A64

// Debian 12's assembler refuses sdot in code for Armv8.0, so it is encoded here, from the registers' numbers.
asm(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set .Lnumber_v\\n, \\n\n"
    ".endr");

template <OctavoPacking kOf>
struct Dot : Quads<kOf, true> {
  static HWY_INLINE Word add(Word weights, Word inputs, Word sum) {
    asm(".inst 0x4E809400 + .Lnumber_%0 + (.Lnumber_%1 << 5) + (.Lnumber_%2 << 16)"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(inputs.raw));
    return sum;
  }
};

// No input is -128, so two products fit in 16 bits.
template <OctavoPacking kOf>
struct WithoutDot : Quads<kOf, true> {
  static HWY_INLINE Word add(Word weights, Word inputs, Word sum) {
    const int8x16_t a = vreinterpretq_s8_s32(weights.raw), b = vreinterpretq_s8_s32(inputs.raw);
    return Word(vpadalq_s16(sum.raw, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))));
  }
};

constexpr const char* kDotIsa = "neon-dot";

inline bool has_dot() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

#else

template <OctavoPacking kOf>
using WithoutDot = ShortPairs<kOf>;
template <OctavoPacking kOf>
using Dot = ShortPairs<kOf>;

constexpr const char* kDotIsa = nullptr;

inline bool has_dot() { return false; }

#endif

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
