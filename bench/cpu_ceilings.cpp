// Prints, as JSON, the read bandwidth and the arithmetic peaks of some threads of this machine.
// cpu_cases.py compiles and runs it.

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));
using Bits = int __attribute__((vector_size(kVectorBytes)));

// To the `index`th of the processors that this thread may use.
void pin(int index) {
  cpu_set_t allowed, chosen;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&chosen);
  index %= CPU_COUNT(&allowed);
  for (int cpu = 0; index >= 0; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && index-- == 0) CPU_SET(cpu, &chosen);
  }
  sched_setaffinity(0, sizeof chosen, &chosen);
}

// The best of several tries, in billions a second, if each thread's call of work(thread) does `amount`.
template <typename Work>
double rate(int threads, double amount, const Work& work) {
  const auto pinned = [&](int thread) {
    pin(thread);
    work(thread);
  };
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> team(threads);
      for (int thread = 0; thread < threads; ++thread) team[thread] = std::jthread(pinned, thread);
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, threads * amount / seconds.count() / 1e9);
  }
  return best;
}

// A core keeps more reads in flight if it follows several streams.
void read_streams(const Bits* data, size_t count, size_t streams) {
  constexpr size_t kAhead = 2048 / sizeof(Bits);
  const size_t length = count / streams;
  Bits all = {};
  for (size_t i = 0; i < length; ++i) {
    for (size_t at = i; at < count; at += length) {
      __builtin_prefetch(data + at + kAhead, 0, 2);
      all |= data[at];
    }
  }
  asm volatile("" : : "m"(all));
}

double read_bandwidth(int threads) {
  constexpr size_t kHugePage = size_t{2} << 20, kBytes = size_t{256} << 20, kCount = kBytes / sizeof(Bits);
  auto* const data = static_cast<Bits*>(std::aligned_alloc(kHugePage, threads * kBytes));
  madvise(data, threads * kBytes, MADV_HUGEPAGE);
  rate(threads, 0, [&](int thread) { std::memset(data + thread * kCount, 1, kBytes); });
  double best = 0;
  for (const size_t streams : {1, 2, 4, 8}) {
    best = std::max(best, rate(threads, kBytes, [&](int t) { read_streams(data + t * kCount, kCount, streams); }));
  }
  std::free(data);
  return best;
}

// Runs step(sum, factor) on independent sums, where it multiplies and adds `products` numbers in each lane.
template <typename Step>
double vector_peak(int threads, int products, const Step& step) {
  constexpr int kSums = 12, kRounds = 8'000'000;
  return rate(threads, 2.0 * kRounds * kSums * products * kVectorBytes / sizeof(float), [&](int thread) {
    Vector sums[kSums];
    const Vector factor = Vector{} + 0.25F / static_cast<float>(thread + 1);
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) sums[i] = factor * static_cast<float>(i);
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
      for (Vector& sum : sums) step(sum, factor);
    }
    Vector total = {};
#pragma GCC unroll 12
    for (const Vector sum : sums) total += sum;
    asm volatile("" : : "m"(total));
  });
}

#ifdef __AMX_BF16__
double tile_peak(int threads) {
  constexpr int kRequestPermission = 0x1023, kTileData = 18, kRounds = 2'000'000;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) return 0;
  return rate(threads, 2.0 * kRounds * 4 * 16 * 16 * 32, [](int /*thread*/) {
    alignas(64) uint8_t shapes[64] = {1};
    for (int tile = 0; tile < 8; ++tile) {
      shapes[16 + 2 * tile] = 64;
      shapes[48 + tile] = 16;
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes));
    for (int round = 0; round < kRounds; ++round) {
      asm volatile(
          "tdpbf16ps %tmm4, %tmm6, %tmm0; tdpbf16ps %tmm4, %tmm7, %tmm1;"
          "tdpbf16ps %tmm5, %tmm6, %tmm2; tdpbf16ps %tmm5, %tmm7, %tmm3");
    }
  });
}
#endif

}  // namespace

int main(int count, char** arguments) {
  const int threads = count == 2 ? static_cast<int>(std::strtol(arguments[1], nullptr, 10)) : 0;
  if (threads < 1) {
    std::fputs("usage: ceilings THREADS\n", stderr);
    return 2;
  }
  std::printf(R"({"read GB/s": %.1f)", read_bandwidth(threads));
  std::printf(R"(, "F32 GOP/s": %.0f)", vector_peak(threads, 1, [](Vector& sum, Vector x) { sum = sum * x + x; }));
#ifdef __AVX512BF16__
  const auto pairs = [](Vector& sum, Vector x) { asm("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(x)); };
  std::printf(R"(, "BF16 GOP/s": %.0f)", vector_peak(threads, 2, pairs));
#endif
#ifdef __AVX512VNNI__
  const auto quads = [](Vector& sum, Vector x) { asm("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x)); };
  std::printf(R"(, "INT8 GOP/s": %.0f)", vector_peak(threads, 4, quads));
#endif
#ifdef __AMX_BF16__
  std::printf(R"(, "AMX BF16 GOP/s": %.0f)", tile_peak(threads));
#endif
  std::puts("}");
}
