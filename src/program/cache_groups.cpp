#include "program/cache_groups.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/arithmetic.h"

namespace octavo {
namespace {

// Each group costs a page table in every step. Rounding may add one for each kind of layer.
constexpr int kMostGroups = 12;

}  // namespace

void merge_cache_groups(Program& program) {
  const auto layer_count = static_cast<int>(program.cache_groups.size());
  std::map<std::tuple<int, int, int>, std::vector<int>> kinds;
  for (int layer = 0; const OctavoCacheGroup& group : program.cache_groups) {
    kinds[{group.window, group.kv_heads, group.head_dim}].push_back(layer++);
  }
  int size = layer_count;
  for (const auto& [kind, layers] : kinds) size = std::min(size, static_cast<int>(layers.size()));
  size = std::max(size, ceil_div(layer_count, kMostGroups));

  std::vector<OctavoCacheGroup> groups;
  std::vector<std::pair<int, int>> places(layer_count);
  for (const auto& [kind, layers] : kinds) {
    const auto first = static_cast<int>(groups.size());
    const int count = ceil_div(static_cast<int>(layers.size()), size);
    const auto& [window, kv_heads, head_dim] = kind;
    groups.resize(first + count, {.kv_heads = kv_heads, .head_dim = head_dim, .window = window});
    for (int turn = 0; const int layer : layers) {
      const int group = first + turn++ % count;
      places[layer] = {group, groups[group].layers++};
    }
  }

  program.cache_groups = std::move(groups);
  const auto move = [&](OctavoCacheLayer& cache) { std::tie(cache.group, cache.layer) = places[cache.group]; };
  for (OctavoOp& op : program.ops) {
    if (op.kind == OCTAVO_OP_ROPE_STORE) move(op.rope_store.cache);
    if (op.kind == OCTAVO_OP_ATTENTION) move(op.attention.cache);
  }
}

}  // namespace octavo
