// A ring of tiles in shared memory, which one warp fills and others read.

#pragma once

#include "cuda/attention/addressing.cuh"
#include "cuda/support/hopper.cuh"

namespace octavo::cuda::attention {

__device__ inline std::byte* generic_address(uint32_t shared) {
  return static_cast<std::byte*>(__cvta_shared_to_generic(shared));
}

// Starts a warp's copy into shared memory.
template <int Bytes>
__device__ inline void copy_by_warp(uint32_t target, const std::byte* source) {
  const int own = threadIdx.x % kWarpSize * 16;
#pragma unroll
  for (int offset = 0; offset < Bytes; offset += kWarpSize * 16)
    copy_async(target + own + offset, source + own + offset);
}

// Each thread has its own copy, and steps through the same stages in the same order. `Narrow` stages hold FP8.
template <int Width, bool Narrow = false>
class Ring {
 public:
  static constexpr int kStageBytes = tile_bytes(Width, Narrow);

  struct Stage {
    uint32_t tile, full, empty;
  };

  // `full` and `empty` have a barrier for each stage.
  __device__ Ring(const void* tiles, const uint64_t* full, const uint64_t* empty, int stages)
      : tiles_(shared_address(tiles)), full_(shared_address(full)), empty_(shared_address(empty)), stages_(stages) {}

  // For the whole block to call.
  __device__ void initialize(int filling_threads, int releasing_threads) const {
    if (threadIdx.x < stages_) {
      barrier_init(stage(threadIdx.x).full, filling_threads);
      barrier_init(stage(threadIdx.x).empty, releasing_threads);
      fence_copies();
    }
    __syncthreads();
  }

  __device__ Stage next_empty() {
    const Stage next = stage(index_);
    await(next.empty, parity_ ^ 1);
    advance();
    return next;
  }

  __device__ Stage next_full() {
    const Stage next = stage(index_);
    await(next.full, parity_);
    advance();
    return next;
  }

  // For a warp whose warpgroup's products with the tile have ended. It counts as one releasing thread.
  __device__ static void release(const Stage& stage) {
    if (threadIdx.x % kWarpSize == 0) barrier_arrive(stage.empty);
  }

  // For each thread that used loads and stores instead. Without the fence, the next copy may overtake a queued load.
  __device__ static void release_after_loads(const Stage& stage) {
    fence_copies();
    barrier_arrive(stage.empty);
  }

  // The filling warp's two ways to copy some blocks of a tile. Lane i names block i. This one needs
  // Hopper, and counts as one filling thread. Blocks of fewer `bytes` than their room go to its end.
  __device__ static void fill_in_bulk(const Stage& stage, const std::byte* source, Blocks blocks, Eviction eviction,
                                      int bytes = kBlockBytes) {
#if __CUDA_ARCH__ >= 900
    const int lane = threadIdx.x % kWarpSize;
    if (lane == 0) barrier_arrive_expecting(stage.full, (blocks.last + 1 - blocks.first) * bytes);
    __syncwarp();
    if (lane >= blocks.first && lane <= blocks.last) {
      copy_bulk(stage.tile + (lane + 1) * kBlockBytes - bytes, source, bytes, stage.full, eviction);
    }
#endif
  }

  __device__ static void fill_by_lanes(const Stage& stage, const std::byte* source, Blocks blocks) {
    for (int block = blocks.first; block <= blocks.last; ++block) {
      const uintptr_t address = __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(source), block);
      copy_by_warp<kBlockBytes>(stage.tile + block * kBlockBytes, reinterpret_cast<const std::byte*>(address));
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(stage.full) : "memory");
  }

 private:
  static constexpr int kBlockBytes = block_bytes(Width, Narrow);

  // Orders this thread's accesses to shared memory before those of the copy engine.
  __device__ static void fence_copies() {
#if __CUDA_ARCH__ >= 900
    fence_async();
#endif
  }

  __device__ Stage stage(int index) const {
    constexpr int kBarrierBytes = sizeof(uint64_t);
    return {tiles_ + index * kStageBytes, full_ + index * kBarrierBytes, empty_ + index * kBarrierBytes};
  }

  __device__ void advance() {
    if (++index_ == stages_) {
      index_ = 0;
      parity_ ^= 1;
    }
  }

  __device__ static void await(uint32_t barrier, int parity) {
#if __CUDA_ARCH__ >= 900
    barrier_await(barrier, parity);
#else
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "again: mbarrier.test_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done nanosleep.u32 20;\n"
        "@!done bra again;\n"
        "}" ::"r"(barrier),
        "r"(parity)
        : "memory");
#endif
  }

  uint32_t tiles_, full_, empty_;
  int stages_;
  int index_ = 0, parity_ = 0;
};

}  // namespace octavo::cuda::attention
