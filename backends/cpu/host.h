// What the machine and its cgroups (version 1 or 2) let this process use. /proc and /sys are read under `root`.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/host_memory.h"
#include "cpu/id_list.h"

namespace octavo::cpu {

using backend::host_memory;
using backend::HostMemory;

// A physical core.
struct Core {
  int node;
  IdList cpus;  // Those of its hardware threads that are allowed.
};

struct Host {
  std::vector<Core> cores;   // Node by node.
  std::optional<int> quota;  // In whole CPUs, which may be 0.
  IdList memory_nodes;       // Those that can give this process memory. Empty unless there is a choice.
};

// `allowed` is the affinity mask.
Host read_host(const IdList& allowed, const std::string& root = "");

// What one of `ranks` processes may count on, if it keeps to `nodes`, or to none in particular.
HostMemory memory_share(const IdList& nodes, int ranks, const std::string& root = "");

}  // namespace octavo::cpu
