#include "cpu/placement.h"

#include <algorithm>
#include <span>

#include "common/entry.h"

namespace octavo::cpu {
namespace {

using Cores = std::span<const Core>;

// With more than this many, one is left to HTTP and the scheduler. With fewer, it would be missed more than they are.
constexpr int kFewCores = 16;

std::string count_of(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

IdList cpus_of(Cores cores, bool with_siblings) {
  IdList cpus;
  for (const Core& core : cores) {
    cpus.insert(cpus.end(), core.cpus.begin(), with_siblings ? core.cpus.end() : core.cpus.begin() + 1);
  }
  std::ranges::sort(cpus);
  return cpus;
}

Binding bind_to(const Host& host, const IdList& cpus) {
  Binding binding = {cpus};
  for (const int node : host.memory_nodes) {
    const auto is_user = [&](const Core& core) {
      return core.node == node && std::ranges::find_first_of(core.cpus, cpus) != core.cpus.end();
    };
    if (std::ranges::any_of(host.cores, is_user)) binding.nodes.push_back(node);
  }
  return binding;
}

// Where a rank's cores begin. Shares are equal, but give or take an eighth to end where a node does.
int first_core(Cores cores, int rank, int ranks) {
  const int count = static_cast<int>(cores.size()), even = count * rank / ranks, slack = count / ranks / 8;
  if (rank == 0 || rank == ranks) return even;
  for (int distance = 0; distance <= slack; ++distance) {
    for (const int first : {even - distance, even + distance}) {
      if (cores[first].node != cores[first - 1].node) return first;
    }
  }
  return even;
}

Placement place_by_topology(const Host& host, const OctavoDeviceOptions& options) {
  const int sharers = options.has_own_cpus != 0 ? 1 : options.local_ranks, rank = options.local_rank % sharers;
  if (sharers > std::ssize(host.cores)) return {std::max(options.threads, 1)};
  const int first = first_core(host.cores, rank, sharers);
  Cores cores = Cores(host.cores).subspan(first, first_core(host.cores, rank + 1, sharers) - first);

  const int quota = host.quota.value_or(kMostIds);
  int threads = std::clamp(quota / options.local_ranks, 1, static_cast<int>(cores.size()));
  const bool has_many = std::min<int64_t>(std::ssize(host.cores), quota) > kFewCores;
  if (options.threads > 0) {
    threads = options.threads;
  } else if (has_many && options.local_rank == 0 && threads > 1) {
    cores = cores.subspan(1);  // The system gives the first most of its own work.
    --threads;
  }
  // With fewer threads than cores, as under a quota, other containers have the same mask, and only the system knows
  // which of its CPUs are idle.
  return {threads, bind_to(host, cpus_of(cores, /*with_siblings=*/threads != std::ssize(cores)))};
}

[[noreturn]] void refuse(const BindSetting& setting, const std::string& reason) {
  constexpr size_t kMostShown = 200;
  throw backend::Failure(OCTAVO_UNSUPPORTED,
                         setting.variable + " is '" + setting.value.substr(0, kMostShown) + "', but " + reason);
}

Placement place_by_lists(const Host& host, const OctavoDeviceOptions& options, const BindSetting& setting) {
  const std::string_view text = setting.value;
  std::vector<IdList> lists;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find('|', start), text.size());
    const std::optional<IdList> cpus = parse_ids(text.substr(start, end - start));
    if (!cpus) refuse(setting, "must be auto, nobind, or a list of CPUs for each rank, such as 0-29 or 0-31|32-63");
    lists.push_back(*cpus);
  }
  if (std::ssize(lists) != options.local_ranks) {
    refuse(setting, "this host runs " + count_of(options.local_ranks, "rank") + ": give one list of CPUs for each");
  }
  const IdList& cpus = lists[options.local_rank];
  const IdList allowed = cpus_of(host.cores, /*with_siblings=*/true);
  for (const int cpu : cpus) {
    if (std::ranges::binary_search(allowed, cpu)) continue;
    refuse(setting, "CPU " + std::to_string(cpu) + " is not among those allowed here: " + describe_ids(allowed));
  }
  return {options.threads > 0 ? options.threads : static_cast<int>(cpus.size()), bind_to(host, cpus)};
}

}  // namespace

Placement choose_placement(const Host& host, const OctavoDeviceOptions& options, const BindSetting& setting) {
  if (setting.value == "auto") return place_by_topology(host, options);
  // The second is vLLM's older word for the first.
  if (setting.value == "nobind" || setting.value == "all") return {place_by_topology(host, options).threads};
  return place_by_lists(host, options, setting);
}

std::string describe_placement(const Placement& placement) {
  const auto name = [](const std::string& noun, const IdList& ids) {
    return noun + (ids.size() == 1 ? " " : "s ") + describe_ids(ids);
  };
  const auto& [cpus, nodes] = placement.binding;
  return count_of(placement.threads, "thread") + (cpus.empty() ? ", not bound" : name(" on CPU", cpus)) +
         (nodes.empty() ? "" : name(", memory on node", nodes));
}

}  // namespace octavo::cpu
