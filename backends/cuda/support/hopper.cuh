// Instructions for the files named *_sm90.cu. Shared memory is named by its 32-bit address.

#pragma once

#include <cuda.h>

#include <cstdint>

#include "cuda/support/ptx.cuh"

namespace octavo::cuda {

// ---- Barriers in shared memory, 8 bytes each ----

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Lets the copy engine and the tensor cores see this thread's writes to shared memory, `barrier_init` included.
__device__ inline void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and makes the phase wait for `bytes` more of copies.
__device__ inline void barrier_arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. A new barrier counts as having just ended a phase of parity 1.
__device__ inline void barrier_await(uint32_t barrier, int parity) {
  asm volatile(
      "{\n"
      ".reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;\n"
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Whether `barrier_await` would return at once. Asking early hides the time that the answer takes.
__device__ inline bool barrier_has_ended(uint32_t barrier, int parity) {
  uint32_t done;
  asm volatile(
      "{\n"
      ".reg .pred done;\n"
      "mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;\n"
      "selp.u32 %0, 1, 0, done;\n"
      "}"
      : "=r"(done)
      : "r"(barrier), "r"(parity)
      : "memory");
  return done != 0;
}

// Threads that have ended do not count.
__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// ---- The copy engine ----

// How soon the L2 cache gives up what a copy reads.
enum class Eviction : uint64_t { kNormal = 0x1000000000000000, kFirst = 0x12F0000000000000 };

// Addresses and `bytes` are multiples of 16.
__device__ inline void copy_bulk(uint32_t target, const void* source, int bytes, uint32_t barrier,
                                 Eviction eviction = Eviction::kNormal) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// ---- Warpgroup products ----

// Comes before the first product, and after other instructions have touched its registers.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ inline void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these registers across this point.
template <int Count>
__device__ inline void pin_registers(float (&values)[Count]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

// Describes a tile of 128-byte rows as a `tensor_map` lays it out, from a multiple of 1,024, with K along the rows.
// Adding 2 moves it on by 16 elements.
__device__ inline uint64_t swizzled_tile(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62, kEightRows = uint64_t{1024 >> 4} << 32, kUnusedStride = 1 << 16;
  return kSwizzle128 | kEightRows | kUnusedStride | (address & 0x3FFFF) >> 4;
}

}  // namespace octavo::cuda
