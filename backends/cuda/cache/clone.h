#pragma once

#include <span>

#include "cuda/cache/layout.h"
#include "cuda/support/queue.h"

namespace octavo::cuda {

// Of pages, by their places.
struct alignas(8) Clone {
  int32_t from, to;
};

// One kernel, which starts when all before it have ended. The list is pinned, and not empty.
void clone_pages(const Queue& queue, const CacheLayout& cache, std::span<const Clone> clones);

}  // namespace octavo::cuda
