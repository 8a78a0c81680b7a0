#include "program/arena.h"

#include <algorithm>

#include "base/error.h"

namespace octavo {
namespace {

constexpr uint64_t kAlignment = 256;

struct Placement {
  int32_t value = 0;
  int first_op = -1;
  int last_op = -1;
  uint64_t bytes = 0;
  uint64_t offset = 0;

  bool coexists_with(const Placement& other) const { return first_op <= other.last_op && other.first_op <= last_op; }
};

std::vector<Placement> lifetimes(const Program& program, const OctavoLimits& limits) {
  std::vector<Placement> placements(program.values.size());
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    for (const int32_t value : values_of(program.ops[op])) {
      Placement& placement = placements[value];
      if (placement.first_op < 0) placement = {value, op, op, bytes_of(program.values[value], limits)};
      placement.last_op = op + OCTAVO_FUSION_WINDOW;
    }
  }
  placements[program.logits].last_op = static_cast<int>(program.ops.size());
  return placements;
}

// `placed` is sorted by offset.
uint64_t lowest_gap(const std::vector<Placement>& placed, const Placement& next) {
  uint64_t offset = 0;
  for (const Placement& other : placed) {
    if (!other.coexists_with(next)) continue;
    if (offset + next.bytes <= other.offset) break;
    offset = std::max(offset, other.offset + other.bytes);
  }
  return offset;
}

}  // namespace

uint64_t bytes_of(const OctavoValue& value, const OctavoLimits& limits) {
  const uint64_t rows = value.rows == OCTAVO_ROWS_TOKENS ? limits.tokens : limits.outputs;
  const uint64_t bytes = rows * value.width * (value.dtype == OCTAVO_F32 ? 4 : 2);
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

uint64_t plan_arena(Program& program, const OctavoLimits& limits) {
  // Largest first, so that small values fill the gaps between large ones.
  std::vector<Placement> pending = lifetimes(program, limits);
  std::ranges::stable_sort(pending, std::greater{}, &Placement::bytes);

  std::vector<Placement> placed;
  uint64_t arena_bytes = 0;
  for (Placement& next : pending) {
    OCTAVO_CHECK(next.first_op >= 0);
    next.offset = program.values[next.value].offset = lowest_gap(placed, next);
    arena_bytes = std::max(arena_bytes, next.offset + next.bytes);
    placed.insert(std::ranges::upper_bound(placed, next.offset, {}, &Placement::offset), next);
  }
  return arena_bytes;
}

}  // namespace octavo
