// Which of the host's cores and NUMA nodes a rank computes on. Each rank decides alone, and they agree.

#pragma once

#include <octavo/backend.h>

#include <string>

#include "cpu/binding.h"
#include "cpu/host.h"

namespace octavo::cpu {

struct Placement {
  int threads = 1;
  Binding binding;
};

// The user's word, from a variable such as VLLM_CPU_OMP_THREADS_BIND: "auto", "nobind", or a list of CPUs for each of
// the host's ranks, as in "0-31|32-63".
struct BindSetting {
  std::string variable;
  std::string value = "auto";
};

// Throws Failure for a setting that is malformed or does not fit.
Placement choose_placement(const Host& host, const OctavoDeviceOptions& options, const BindSetting& setting);

// As in "31 threads on CPUs 1-31, memory on node 0".
std::string describe_placement(const Placement& placement);

}  // namespace octavo::cpu
