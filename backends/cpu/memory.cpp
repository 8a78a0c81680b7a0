#include "cpu/memory.h"

#include <sys/mman.h>

#include <string>

#include "common/entry.h"

namespace octavo::cpu {

Memory::Memory(size_t bytes, const char* purpose) {
  if (bytes == 0) return;
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  size_t mapped = bytes + (huge ? kHugePage : 0);
  data_ = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data_ == MAP_FAILED) {
    throw backend::Failure(OCTAVO_OUT_OF_MEMORY, "cannot map " + std::to_string(bytes) + " bytes for " + purpose);
  }
  mapping_ = {data_, Unmap{mapped}};
  if (huge) {
    std::align(kHugePage, bytes, data_, mapped);
    madvise(data_, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  }
}

void Memory::Unmap::operator()(void* mapping) const { munmap(mapping, bytes); }

}  // namespace octavo::cpu
