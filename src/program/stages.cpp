#include "program/stages.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>

#include "base/error.h"

namespace octavo {
namespace {

// A layer begins with the last norm before its attention or recurrence, if it has one of its own.
std::vector<size_t> find_layer_starts(const Program& program) {
  std::vector<size_t> starts;
  size_t last_norm = 0;
  for (size_t index = 0; const OctavoOp& op : program.ops) {
    if (op.kind == OCTAVO_OP_NORM) last_norm = index;
    if (op.kind == OCTAVO_OP_ROPE_STORE || op.kind == OCTAVO_OP_DELTA_RULE) starts.push_back(last_norm);
    ++index;
  }
  return starts;
}

std::set<int32_t> values_in(std::span<const OctavoOp> ops) {
  std::set<int32_t> values;
  for (const OctavoOp& op : ops) std::ranges::copy(values_of(op), std::inserter(values, values.end()));
  return values;
}

std::vector<int32_t> alive_at(std::span<const OctavoOp> ops, size_t cut) {
  std::vector<int32_t> values;
  std::ranges::set_intersection(values_in(ops.first(cut)), values_in(ops.subspan(cut)), std::back_inserter(values));
  return values;
}

// Keeps the items that the ops name, and numbers them anew.
template <typename Item>
void drop_unused(std::vector<OctavoOp>& ops, std::vector<int32_t*> (*fields_of)(OctavoOp&), std::vector<Item>& items) {
  std::vector<Item> kept;
  std::map<int32_t, int32_t> numbers;
  for (OctavoOp& op : ops) {
    for (int32_t* field : fields_of(op)) {
      const auto [entry, is_new] = numbers.try_emplace(*field, static_cast<int32_t>(kept.size()));
      if (is_new) kept.push_back(std::move(items[*field]));
      *field = entry->second;
    }
  }
  items = std::move(kept);
}

void drop_unused_cache_layers(Program& program) {
  std::vector<std::map<int32_t, int32_t>> numbers(program.cache_groups.size());
  const auto renumber = [&](OctavoCacheLayer& cache) {
    auto& of_group = numbers[cache.group];
    cache.layer = of_group.try_emplace(cache.layer, static_cast<int32_t>(of_group.size())).first->second;
  };
  for (OctavoOp& op : program.ops) {
    if (op.kind == OCTAVO_OP_ROPE_STORE) renumber(op.rope_store.cache);
    if (op.kind == OCTAVO_OP_ATTENTION) renumber(op.attention.cache);
  }
  for (size_t group = 0; group < numbers.size(); ++group) {
    program.cache_groups[group].layers = std::max(1, static_cast<int32_t>(numbers[group].size()));
  }
}

}  // namespace

int count_layers(const Program& program) { return static_cast<int>(find_layer_starts(program).size()); }

void keep_stage(Program& program, int stage, int stages) {
  if (stages == 1) return;
  const std::vector<size_t> starts = find_layer_starts(program);
  const auto layers = static_cast<int>(starts.size());
  OCTAVO_CHECK(stages <= layers);
  // The last stage has the head too, so the first ones take the layers that are left over.
  const auto cut_before = [&](int next) -> size_t {
    if (next == 0) return 0;
    return next == stages ? program.ops.size() : starts[next * (layers / stages) + std::min(next, layers % stages)];
  };
  const size_t begin = cut_before(stage), end = cut_before(stage + 1);

  std::vector<OctavoOp> ops;
  for (const int32_t value : alive_at(program.ops, begin)) {
    ops.push_back({.size = sizeof(OctavoOp), .kind = OCTAVO_OP_RECEIVE, .transfer = {OCTAVO_NONE, value}});
  }
  std::ranges::copy(std::span(program.ops).subspan(begin, end - begin), std::back_inserter(ops));
  for (const int32_t value : alive_at(program.ops, end)) {
    ops.push_back({.size = sizeof(OctavoOp), .kind = OCTAVO_OP_SEND, .transfer = {value, OCTAVO_NONE}});
  }
  program.ops = std::move(ops);
  drop_unused(program.ops, value_fields, program.values);
  drop_unused(program.ops, weight_fields, program.weights);
  drop_unused_cache_layers(program);
  program.logits = stage + 1 == stages ? values_of(program.ops.back()).back() : OCTAVO_NONE;
}

}  // namespace octavo
