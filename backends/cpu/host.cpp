#include "cpu/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

namespace octavo::cpu {
namespace {

// Nothing for a missing file or word, and for "max" and -1, which mean no limit.
std::optional<uint64_t> read_number(std::istream& in) {
  int64_t number = 0;
  if (in >> number && number >= 0) return number;
  return std::nullopt;
}

std::optional<uint64_t> read_number(const std::string& path) {
  std::ifstream file(path);
  return read_number(file);
}

std::optional<uint64_t> read_field(const std::string& path, const std::string& name) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (word == name) return read_number(file);
  }
  return std::nullopt;
}

bool lists(const std::string& list, const std::string& item) {
  return ("," + list + ",").find("," + item + ",") != std::string::npos;
}

// The process's cgroup in the hierarchy that has `controller`, which is empty for version 2.
std::string own_cgroup(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (lists(controllers, controller)) return path;
  }
  return "/";
}

// The folders of the process's cgroups and of their ancestors, any of which may set a limit.
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream words(line);
    std::string skipped, mounted, mount_point, type, options;
    words >> skipped >> skipped >> skipped >> mounted >> mount_point;
    while (words >> skipped && skipped != "-") continue;
    words >> type >> skipped >> options;
    if (type != "cgroup2" && (type != "cgroup" || !lists(options, controller))) continue;

    // A container mounts only its own part of the hierarchy.
    std::string path = own_cgroup(root, type == "cgroup" ? controller : "");
    if (mounted != "/") path = path.starts_with(mounted) ? path.substr(mounted.size()) : "";
    for (; path.size() > 1 && path.front() == '/'; path.resize(path.rfind('/'))) {
      folders.push_back(root + mount_point + path);
    }
    folders.push_back(root + mount_point);
  }
  return folders;
}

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

HostMemory host_memory(const std::string& root) {
  const auto meminfo = [&](const std::string& name, int fallback) {
    const auto kibibytes = read_field(root + "/proc/meminfo", name);
    return kibibytes ? *kibibytes * 1024 : static_cast<uint64_t>(sysconf(fallback) * sysconf(_SC_PAGESIZE));
  };
  HostMemory memory = {meminfo("MemTotal:", _SC_PHYS_PAGES), meminfo("MemAvailable:", _SC_AVPHYS_PAGES)};
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    const auto unified_limit = read_number(folder + "/memory.max");
    const auto limit = unified_limit ? unified_limit : read_number(folder + "/memory.limit_in_bytes");
    if (!limit) continue;
    const auto statistic = [&](const std::string& name) {
      return read_field(folder + "/memory.stat", unified_limit ? name : "total_" + name).value_or(0);
    };
    uint64_t used = read_number(folder + (unified_limit ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
    used -= std::min(used, statistic("active_file") + statistic("inactive_file"));
    memory.total_bytes = std::min(memory.total_bytes, *limit);
    memory.free_bytes = std::min(memory.free_bytes, *limit - std::min(*limit, used));
  }
  return memory;
}

}  // namespace octavo::cpu
