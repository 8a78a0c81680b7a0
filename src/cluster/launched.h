// Ranks that mpirun or srun has started, on any hosts. The first process holds the coordinator as well as rank 0.

#pragma once

#include <functional>
#include <memory>

#include "cluster/transport.h"

namespace octavo {

struct LaunchedRoles {
  // It never returns. In the first process it gets a thread of its own.
  std::function<void(Link&)> rank;
  // It returns the status to exit with, and throws nothing.
  std::function<int(std::shared_ptr<Ranks>)> coordinator;
};

// The rest of this process's life. Throws DeviceError if MPI does not start.
[[noreturn]] void run_launched(const Place& layout, const LaunchedRoles& roles);

}  // namespace octavo
