#include "cpu/pages.h"

#include <cstring>

namespace octavo::cpu {

void Pages::allocate(int pages, int host_pages) {
  first_host_page_ = pages;
  memory_ = Memory((first_host_page_ + host_pages) * page_bytes_, "the KV cache");
}

void Pages::copy(std::span<const OctavoCopy> copies, ThreadPool& pool) const {
  while (!copies.empty()) {
    const OctavoCopyKind kind = copies.front().kind;
    int count = 1;
    while (count < std::ssize(copies) && copies[count].kind == kind) ++count;
    const size_t from = kind == OCTAVO_LOAD || kind == OCTAVO_LOAD_BESIDE ? first_host_page_ : 0;
    const size_t to = kind == OCTAVO_SAVE || kind == OCTAVO_SAVE_BESIDE ? first_host_page_ : 0;
    pool.for_each(count, [&](int i, int /*thread*/) {
      std::memcpy((*this)[to + copies[i].to], (*this)[from + copies[i].from], page_bytes_);
    });
    copies = copies.subspan(count);
  }
}

}  // namespace octavo::cpu
