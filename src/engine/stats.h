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
};

}  // namespace octavo
