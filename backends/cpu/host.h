// What the machine and its cgroups (version 1 or 2) let this process use.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace octavo::cpu {

struct HostMemory {
  uint64_t total_bytes;
  uint64_t free_bytes;  // Counting the file cache, which the kernel gives up on demand.
};

// The CPUs of the affinity mask.
std::vector<int> allowed_cpus();

// One thread for each physical core among `cpus`, within the CPU quota. /proc and /sys are read under `root`.
int default_thread_count(const std::vector<int>& cpus, const std::string& root = "");

HostMemory host_memory(const std::string& root = "");

}  // namespace octavo::cpu
