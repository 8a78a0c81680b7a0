#include "cuda/cache/host_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <future>
#include <new>
#include <string>

#include "common/host_memory.h"

namespace octavo::cuda {
namespace {

constexpr size_t kChunkBytes = size_t{128} << 20;
constexpr size_t kSmallestSystemPage = 4096;
// The driver registers one chunk at a time, and these clear memory faster than it can.
constexpr int kMaxThreads = 12;

void require_room(uint64_t bytes) {
  const uint64_t free_bytes = backend::host_memory().free_bytes;
  if (bytes <= free_bytes) return;
  throw backend::Failure(OCTAVO_OUT_OF_MEMORY, "the host's cache (--kv-offloading-size or --swap-space) needs " +
                                                   std::to_string(bytes >> 20) + " MiB, but the host has only " +
                                                   std::to_string(free_bytes >> 20) + " MiB free");
}

}  // namespace

HostPages::HostPages(const Device& device, int count, size_t page_bytes)
    : page_bytes_(page_bytes), chunk_pages_(static_cast<int>(ceil_div(kChunkBytes, page_bytes))) {
  if (count == 0) return;
  require_room(count * page_bytes);
  const int chunk_count = ceil_div(count, chunk_pages_);
  const int thread_count = std::min({device.host_threads(), kMaxThreads, chunk_count});
  chunks_.resize(chunk_count);
  std::vector<std::future<void>> threads(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      device.bind();
      for (int chunk = thread; chunk < chunk_count; chunk += thread_count) {
        chunks_[chunk] = pin(std::min(chunk_pages_, count - chunk * chunk_pages_) * page_bytes);
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

// cudaHostAlloc would spend nine tenths of its time clearing memory, on one thread and under the driver's lock.
HostPages::Chunk HostPages::pin(size_t bytes) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, bytes, MADV_HUGEPAGE);
  madvise(memory, bytes, MADV_DONTFORK);  // A fork would copy pinned memory at once.
  for (size_t offset = 0; offset < bytes; offset += kSmallestSystemPage) static_cast<char*>(memory)[offset] = 0;
  const cudaError_t status = cudaHostRegister(memory, bytes, cudaHostRegisterDefault);
  if (status != cudaSuccess) munmap(memory, bytes);
  check(status, "pin the host's cache (--kv-offloading-size or --swap-space)");
  return {static_cast<std::byte*>(memory), {bytes}};
}

void HostPages::Unpin::operator()(std::byte* memory) const {
  cudaHostUnregister(memory);
  munmap(memory, bytes);
}

}  // namespace octavo::cuda
