// The ring of stages in shared memory through which Hopper's grouped products stream their operands.

#pragma once

#include "cuda/support/hopper.cuh"

namespace octavo::cuda {

// One role's place in the ring. Each stage has two barriers, and these come first.
struct Ring {
  static constexpr int kBarrierBytes = 16;

  const uint8_t* start;
  int first_stage_at;
  int stage_bytes;
  int stages;
  int stage = 0;
  int parity = 0;

  // The whole block calls it.
  __device__ void init(int fillers, int emptiers) const {
    if (threadIdx.x < stages) {
      barrier_init(filled() + kBarrierBytes * threadIdx.x, fillers);
      barrier_init(emptied() + kBarrierBytes * threadIdx.x, emptiers);
      fence_async();
    }
    __syncthreads();
  }

  __device__ const uint8_t* data() const { return start + first_stage_at + stage * stage_bytes; }
  __device__ uint32_t filled() const { return shared_address(start) + kBarrierBytes * stage; }
  __device__ uint32_t emptied() const { return filled() + kBarrierBytes / 2; }
  __device__ void await_filled() const { barrier_await(filled(), parity); }
  __device__ void await_emptied() const { barrier_await(emptied(), parity ^ 1); }

  // Arrives once this thread's `copy_async`s so far have landed.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(filled()) : "memory");
  }

  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// A thread must not end before its copies.
__device__ inline void finish_copies() {
  commit_copies();
  await_copies<0>();
}

}  // namespace octavo::cuda
