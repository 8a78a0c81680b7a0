// What the machine and its cgroups (version 1 or 2) let this process use.

#pragma once

#include <string>
#include <vector>

#include "common/host_memory.h"

namespace octavo::cpu {

using backend::host_memory;
using backend::HostMemory;

// The CPUs of the affinity mask.
std::vector<int> allowed_cpus();

// One thread for each physical core among `cpus`, within the CPU quota. /proc and /sys are read under `root`.
int default_thread_count(const std::vector<int>& cpus, const std::string& root = "");

}  // namespace octavo::cpu
