// Where the cache's pages lie.

#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::cuda {

// A page is one cell in each plane, and a plane holds one layer of every group. Planes are stored apart, so that one
// kernel touches few of the device's own pages.
struct PageShape {
  int planes = 0;
  size_t cell_bytes = 0;  // A multiple of 4,096.

  constexpr uint64_t bytes() const { return planes * cell_bytes; }
};

struct CacheLayout {
  PageShape shape;
  std::byte* base = nullptr;
  size_t plane_bytes = 0;

  constexpr std::byte* cell(int plane, int page) const { return base + plane * plane_bytes + page * shape.cell_bytes; }
};

}  // namespace octavo::cuda
