// Checked calls and owning handles for the CUDA runtime.

#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "common/arithmetic.h"
#include "common/entry.h"

namespace octavo::cuda {

// `action` completes "could not ...".
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw backend::Failure(status == cudaErrorMemoryAllocation ? OCTAVO_OUT_OF_MEMORY : OCTAVO_FAILED,
                         std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status));
}

using backend::ceil_div;
using backend::round_up;

// What launches are sized by.
struct Gpu {
  int capability;  // 10 * major + minor.
  int sm_count;
  int shared_bytes;  // The most shared memory that a block can ask for.

  // Whether it runs the files named *_sm90.cu.
  bool is_hopper() const { return capability == 90; }
};

template <auto Release>
struct Releaser {
  template <typename T>
  void operator()(T* handle) const {
    Release(handle);
  }
};

template <typename Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

template <typename T>
using DeviceBuffer = Owned<T*, cudaFree>;
template <typename T>
using PinnedBuffer = Owned<T*, cudaFreeHost>;

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return Event(event);
}

// Holds anything at first.
template <typename T>
DeviceBuffer<T> allocate(size_t count) {
  void* memory = nullptr;
  const size_t bytes = count * sizeof(T);
  check(cudaMalloc(&memory, bytes), ("allocate " + std::to_string(ceil_div(bytes, 1 << 20)) + " MiB").c_str());
  return DeviceBuffer<T>(static_cast<T*>(memory));
}

// Holds zeros, for every stream, on return.
template <typename T>
DeviceBuffer<T> allocate_zeros(size_t count) {
  DeviceBuffer<T> buffer = allocate<T>(count);
  check(cudaMemset(buffer.get(), 0, count * sizeof(T)), "clear memory");
  check(cudaStreamSynchronize(nullptr), "clear memory");
  return buffer;
}

// Holds a copy of host memory, for every stream, on return.
template <typename T>
DeviceBuffer<T> upload(const T* source, size_t count) {
  DeviceBuffer<T> buffer = allocate<T>(count);
  check(cudaMemcpy(buffer.get(), source, count * sizeof(T), cudaMemcpyHostToDevice), "upload a table");
  check(cudaStreamSynchronize(nullptr), "upload a table");
  return buffer;
}

// Kernels can use the same address.
template <typename T>
PinnedBuffer<T> allocate_pinned(size_t count) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped), "pin host memory");
  return PinnedBuffer<T>(static_cast<T*>(memory));
}

}  // namespace octavo::cuda
