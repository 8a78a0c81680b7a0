// The memory that the machine and its cgroups (version 1 or 2) let this process use. /proc and /sys are read under
// `root`.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace octavo::backend {

// Nothing for a missing file or word, and for "max" and -1, which mean no limit.
inline std::optional<uint64_t> read_number(std::istream& in) {
  int64_t number = 0;
  if (in >> number && number >= 0) return number;
  return std::nullopt;
}

inline std::optional<uint64_t> read_number(const std::string& path) {
  std::ifstream file(path);
  return read_number(file);
}

inline std::optional<uint64_t> read_field(const std::string& path, const std::string& name) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (word == name) return read_number(file);
  }
  return std::nullopt;
}

inline bool lists(const std::string& list, const std::string& item) {
  return ("," + list + ",").find("," + item + ",") != std::string::npos;
}

// The process's cgroup in the hierarchy that has `controller`, which is empty for version 2.
inline std::string own_cgroup(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (lists(controllers, controller)) return path;
  }
  return "/";
}

// The folders of the process's cgroups and of their ancestors, any of which may set a limit.
inline std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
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

struct HostMemory {
  uint64_t total_bytes;
  uint64_t free_bytes;  // Counting the file cache, which the kernel gives up on demand.
};

inline HostMemory host_memory(const std::string& root = "") {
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

}  // namespace octavo::backend
