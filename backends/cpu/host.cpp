#include "cpu/host.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <utility>

namespace octavo::cpu {
namespace {

using backend::cgroup_folders;
using backend::read_field;
using backend::read_number;

// The list that is a file's first word, or else the one after `name`.
IdList read_ids(const std::string& path, const std::string& name = "") {
  std::ifstream file(path);
  std::string word;
  while (!name.empty() && file >> word && word != name) continue;
  return file >> word ? parse_ids(word).value_or(IdList{}) : IdList{};
}

std::string node_folder(const std::string& root, int node) {
  return root + "/sys/devices/system/node/node" + std::to_string(node);
}

std::vector<Core> read_cores(const IdList& allowed, const std::string& root) {
  std::map<int, int> node_of;
  for (const int node : read_ids(root + "/sys/devices/system/node/online")) {
    for (const int cpu : read_ids(node_folder(root, node) + "/cpulist")) node_of[cpu] = node;
  }
  std::map<std::pair<int, uint64_t>, IdList> sorted;  // By node, and by the core's first hardware thread.
  for (const int cpu : allowed) {
    const std::string topology = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology";
    sorted[{node_of[cpu], read_number(topology + "/thread_siblings_list").value_or(cpu)}].push_back(cpu);
  }
  std::vector<Core> cores;
  cores.reserve(sorted.size());
  for (const auto& [place, cpus] : sorted) cores.push_back({place.first, cpus});
  return cores;
}

// Rounded down, since a thread that is throttled holds up all the others.
std::optional<int> read_quota(const std::string& root) {
  std::optional<int> least;
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    std::ifstream unified(folder + "/cpu.max");
    const auto quota = unified.is_open() ? read_number(unified) : read_number(folder + "/cpu.cfs_quota_us");
    const auto period = unified.is_open() ? read_number(unified) : read_number(folder + "/cpu.cfs_period_us");
    if (!quota || !period || *period == 0) continue;
    least = static_cast<int>(std::min<uint64_t>(*quota / *period, least.value_or(kMostIds)));
  }
  return least;
}

}  // namespace

Host read_host(const IdList& allowed, const std::string& root) {
  Host host = {read_cores(allowed, root), read_quota(root), read_ids(root + "/proc/self/status", "Mems_allowed_list:")};
  if (host.memory_nodes.size() == 1) host.memory_nodes.clear();
  return host;
}

HostMemory memory_share(const IdList& nodes, int ranks, const std::string& root) {
  const HostMemory all = host_memory(root);
  const HostMemory share = {all.total_bytes / ranks, all.free_bytes / ranks};
  HostMemory local = {0, 0};
  for (const int node : nodes) {
    const std::string file = node_folder(root, node) + "/meminfo";
    const auto bytes = [&](const char* name) { return read_field(file, name).value_or(0) * 1024; };
    local.total_bytes += bytes("MemTotal:");
    local.free_bytes += bytes("MemFree:") + bytes("Active(file):") + bytes("Inactive(file):") + bytes("SReclaimable:");
  }
  if (local.total_bytes == 0) return share;
  return {std::min(share.total_bytes, local.total_bytes), std::min(share.free_bytes, local.free_bytes)};
}

}  // namespace octavo::cpu
