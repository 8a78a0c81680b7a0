// Intel's tile instructions. They are in assembly, since GCC's intrinsics do not say that they touch memory.

#pragma once

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace octavo::cpu::amx {

inline constexpr int kMostRows = 16;
inline constexpr int kMostRowBytes = 64;

// Also asks Linux to let this process use them.
inline bool enable() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  return (edx & kBf16TileAndInt8) == kBf16TileAndInt8 && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

// The shapes of the eight tiles, as the processor takes them.
class alignas(64) Shapes {
 public:
  // A tile without rows may not be used.
  void set(int tile, int rows, int row_bytes) {
    rows_[tile] = static_cast<uint8_t>(rows);
    row_bytes_[tile] = static_cast<uint16_t>(rows > 0 ? row_bytes : 0);
  }

  // Changing them is slow. The processor is asked for its own, since other code on this thread may use tiles too.
  void apply() const {
    Shapes current;
    asm volatile("sttilecfg %0" : "=m"(current));
    if (std::memcmp(&current, this, sizeof current) != 0) asm volatile("ldtilecfg %0" : : "m"(*this));
  }

 private:
  [[maybe_unused]] uint8_t palette_[16] = {1};
  uint16_t row_bytes_[16] = {};
  uint8_t rows_[16] = {};
};

template <int kTile>
void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
void load(const void* from, size_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

// For what will not be read again while the L1 cache could hold it.
template <int kTile>
void stream(const void* from, size_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void store(void* to, size_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

// sums += left * right, in F32, for pairs of BF16 numbers.
template <int kSums, int kLeft, int kRight>
void add_pairs() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

// sums += left * right, in 32 bits, for fours of signed and of unsigned bytes.
template <int kSums, int kLeft, int kRight>
void add_quads() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace octavo::cpu::amx
