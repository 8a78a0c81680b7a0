#pragma once

#include <octavo/backend.h>

#include <span>

#include "cpu/memory.h"
#include "cpu/thread_pool.h"

namespace octavo::cpu {

// The cache's memory, as opaque pages. Host pages are simply further pages.
class Pages {
 public:
  explicit Pages(size_t page_bytes) : page_bytes_(page_bytes) {}

  void allocate(int pages, int host_pages);

  size_t page_bytes() const { return page_bytes_; }
  std::byte* operator[](size_t page) const { return memory_.data() + page * page_bytes_; }

  // All kinds, one after another: with the same cores for both, nothing is gained by copying beside the spans.
  void copy(std::span<const OctavoCopy> copies, ThreadPool& pool) const;

 private:
  size_t page_bytes_;
  size_t first_host_page_ = 0;
  Memory memory_;
};

}  // namespace octavo::cpu
