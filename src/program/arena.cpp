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
  if (program.logits != OCTAVO_NONE) placements[program.logits].last_op = static_cast<int>(program.ops.size());
  for (const int32_t value : program.kept_values) placements[value].last_op = static_cast<int>(program.ops.size());
  return placements;
}

uint64_t lowest_gap(std::vector<const Placement*> neighbours, uint64_t bytes) {
  std::ranges::sort(neighbours, {}, &Placement::offset);
  uint64_t offset = 0;
  for (const Placement* other : neighbours) {
    if (offset + bytes <= other->offset) break;
    offset = std::max(offset, other->offset + other->bytes);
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

  // For each op, the placed values that are alive then. Lives are short, so the work is linear.
  std::vector<std::vector<const Placement*>> alive(program.ops.size() + OCTAVO_FUSION_WINDOW + 1);
  uint64_t arena_bytes = 0;
  for (Placement& next : pending) {
    OCTAVO_CHECK(next.first_op >= 0);
    std::vector<const Placement*> neighbours;
    for (int op = next.first_op; op <= next.last_op; ++op) {
      for (const Placement* other : alive[op]) {
        if (op == std::max(next.first_op, other->first_op)) neighbours.push_back(other);
      }
      alive[op].push_back(&next);
    }
    next.offset = program.values[next.value].offset = lowest_gap(std::move(neighbours), next.bytes);
    arena_bytes = std::max(arena_bytes, next.offset + next.bytes);
  }
  return arena_bytes;
}

}  // namespace octavo
