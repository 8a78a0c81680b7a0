#pragma once

#include "cuda/support/runtime.h"

namespace octavo::cuda {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Records what `work()` launches on the stream, without running it.
template <typename Work>
Graph capture(cudaStream_t stream, const Work& work) {
  using Recording = Owned<cudaGraph_t, cudaGraphDestroy>;
  cudaGraph_t recorded = nullptr;
  // Relaxed, since a kernel's first launch loads it, and cuBLASLt may allocate.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capture a graph");
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream, &recorded);
    const Recording abandoned(recorded);
    throw;
  }
  check(cudaStreamEndCapture(stream, &recorded), "capture a graph");
  const Recording recording(recorded);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recorded, 0), "instantiate a graph");
  return Graph(graph);
}

}  // namespace octavo::cuda
