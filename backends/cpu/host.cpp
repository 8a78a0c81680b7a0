#include "cpu/host.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>

namespace octavo::cpu {
namespace {

using backend::cgroup_folders;
using backend::read_number;

// Rounded down, since a thread that is throttled holds up all the others.
std::optional<uint64_t> quota_in_cpus(const std::string& folder) {
  std::ifstream unified(folder + "/cpu.max");
  const auto quota = unified.is_open() ? read_number(unified) : read_number(folder + "/cpu.cfs_quota_us");
  const auto period = unified.is_open() ? read_number(unified) : read_number(folder + "/cpu.cfs_period_us");
  if (!quota || !period || *period == 0) return std::nullopt;
  return *quota / *period;
}

}  // namespace

std::vector<int> allowed_cpus() {
  constexpr int kMostCpus = 8192;
  std::vector<cpu_set_t> mask(kMostCpus / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int default_thread_count(const std::vector<int>& cpus, const std::string& root) {
  std::set<uint64_t> cores;  // Each is known by its first hardware thread.
  for (const int cpu : cpus) {
    const std::string topology = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology";
    cores.insert(read_number(topology + "/thread_siblings_list").value_or(cpu));
  }
  uint64_t threads = cores.size();
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    threads = std::min(threads, quota_in_cpus(folder).value_or(threads));
  }
  return std::max(static_cast<int>(threads), 1);
}

}  // namespace octavo::cpu
