// glibc gives each thread an arena, and seldom returns what is freed there. A server would so grow to the sum of all
// that each of its threads has ever held. docs/limits.md has what sharing one costs.

#pragma once

#include <malloc.h>

#include <cstdlib>

namespace octavo::server {

// Before any thread starts.
inline void share_one_arena() {
#ifdef __GLIBC__
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 1);
#endif
}

inline void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace octavo::server
