#pragma once

#include <memory>
#include <vector>

#include "cuda/device.h"

namespace octavo::cuda {

// Pinned pages in the host's memory, each contiguous.
class HostPages {
 public:
  // Throws OCTAVO_OUT_OF_MEMORY if the host has no room for them.
  HostPages(const Device& device, int count, size_t page_bytes);

  std::byte* operator[](int page) const {
    return chunks_[page / chunk_pages_].get() + page % chunk_pages_ * page_bytes_;
  }

 private:
  struct Unpin {
    size_t bytes;
    void operator()(std::byte* memory) const;
  };
  using Chunk = std::unique_ptr<std::byte, Unpin>;

  static Chunk pin(size_t bytes);

  size_t page_bytes_;
  int chunk_pages_;
  std::vector<Chunk> chunks_;
};

}  // namespace octavo::cuda
