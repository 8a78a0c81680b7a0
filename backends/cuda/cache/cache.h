#pragma once

#include <octavo/backend.h>

#include <span>

#include "cuda/cache/host_pages.h"
#include "cuda/cache/layout.h"
#include "cuda/support/queue.h"
#include "cuda/support/staging.h"

namespace octavo::cuda {

// The pages on the device and on the host, and the copies among them. Each direction of the link has its own stream,
// and so its own copy engine.
class Cache {
 public:
  Cache(const Device& device, const PageShape& shape, int pages, int host_pages);
  Cache(const Cache&) = delete;
  ~Cache();

  const CacheLayout& layout() const { return layout_; }

  // Each step calls both, around its spans' launches. The first of those must not overlap earlier kernels.
  void copy_before_spans(const Queue& queue, Staging& staging, std::span<const OctavoCopy> copies);
  // The copies start with the spans. They are queued later only so that the spans need not wait for the host.
  void copy_beside_spans(std::span<const OctavoCopy> copies);

 private:
  void transfer(std::span<const OctavoCopy> saves, std::span<const OctavoCopy> loads);
  void save(const OctavoCopy& copy) const;
  void load(const OctavoCopy& copy) const;
  void await_transfers(const Queue& queue);
  // What is queued on `later` from now on follows all that `earlier` has now.
  void order(cudaStream_t earlier, cudaStream_t later) const;

  HostPages host_;
  DeviceBuffer<std::byte> memory_;
  CacheLayout layout_;
  Stream saving_ = make_stream();
  Stream loading_ = make_stream();
  Event event_ = make_event();
  bool transferring_ = false;
};

}  // namespace octavo::cuda
