// Where the cache's pages lie.

#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::cuda {

// A page is one cell in each plane, and a plane holds one layer of every group. Planes are stored apart, so that one
// kernel touches few of the device's own pages.
struct PageShape {
  static constexpr size_t kCellUnit = 4096;

  int planes = 0;
  size_t cell_bytes = 0;  // A multiple of 16, and of kCellUnit if pages hold recurrent states.

  constexpr uint64_t bytes() const { return planes * cell_bytes; }
};

// A large cache is several banks of planes, one after another, because the copy engines take a page as one piece only
// if its cells are less than 2 GiB apart. Kernels know nothing of that: page tables hold a page's place, which is the
// number of its first cell.
struct CacheLayout {
  PageShape shape;
  std::byte* base = nullptr;
  size_t plane_bytes = 0;

  constexpr int place_of(int page) const {
    const auto bank_pages = static_cast<int>(plane_bytes / shape.cell_bytes);
    return page / bank_pages * bank_pages * shape.planes + page % bank_pages;
  }

  constexpr std::byte* cell(int plane, int place) const {
    return base + plane * plane_bytes + place * shape.cell_bytes;
  }
};

}  // namespace octavo::cuda
