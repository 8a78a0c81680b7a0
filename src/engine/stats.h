#pragma once

#include <cstdint>

namespace octavo {

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int pages_in_use = 0;
  int pages = 0;
  uint64_t steps = 0;
  uint64_t preemptions = 0;
  uint64_t pages_saved = 0;  // To the host, and back.
  uint64_t pages_loaded = 0;
  uint64_t sparse_kept_keys = 0;
  uint64_t sparse_causal_keys = 0;
};

}  // namespace octavo
