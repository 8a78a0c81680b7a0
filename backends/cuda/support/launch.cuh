// Launching with programmatic dependent launch: on Hopper a kernel may start while earlier ones still run.
//
// Every kernel calls `await_earlier_kernels` before it writes global memory or reads what a kernel of the same step
// wrote, and at least one of its threads always does, so that its end implies the end of all before it. Until then it
// may read weights, the Batch, and what earlier steps left. What it must wait for, it must not read through __ldg or a
// `const __restrict__` pointer: the compiler may move such loads ahead of the wait.

#pragma once

#include <utility>

#include "cuda/support/queue.h"

namespace octavo::cuda {

__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel's blocks may take free room once every block of this one has called this or ended.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  int cluster = 1;       // Blocks in a cluster, along x. More than 1 needs Hopper.
  bool overlaps = true;  // False makes it start only after the earlier kernels have ended.
};

template <typename... Parameters, typename... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), const LaunchShape& shape, Arguments&&... arguments) {
  if (shape.shared_bytes > 32 * 1024) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes),
          "give a kernel its shared memory");
  }
  cudaLaunchAttribute attributes[3] = {};
  unsigned count = 0;
  if (queue.gpu.is_hopper()) {
    // Kernels share a multiprocessor only if they agree on how much of its L1 cache is shared memory. One that takes
    // many waves gains more from the cache.
    if (shape.grid.x * shape.grid.y * shape.grid.z <= 8U * queue.gpu.sm_count) {
      attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
      attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
    }
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = shape.overlaps;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config = {shape.grid,   shape.block, static_cast<size_t>(shape.shared_bytes),
                                     queue.stream, attributes,  count};
  check(cudaLaunchKernelEx(&config, kernel, std::forward<Arguments>(arguments)...), "launch a kernel");
}

}  // namespace octavo::cuda
