#include "cuda/experts/experts.h"

#include <algorithm>
#include <span>
#include <utility>

#include "common/program.h"
#include "cuda/slots.h"

namespace octavo::cuda {
namespace {

constexpr size_t kAlignment = 256;

int most_rows(const OctavoProgram& program, const OctavoExperts& op) {
  return RowCounts{program.limits.tokens, program.limits.outputs}.of(program.values[op.out].rows);
}

// Narrow tiles serve while most groups fit in one.
int choose_tile_rows(const Gpu& gpu, const OctavoExperts& op, int rows) {
  if (rows <= kNarrowTileRows) return rows;
  if (rows * op.chosen <= op.count * kNarrowTileRows * 3 / 4) return kNarrowTileRows;
  return gpu.is_hopper() ? kHopperTileRows : kPortableTileRows;
}

// However the rows are routed.
int most_tiles(const OctavoExperts& op, int rows, int tile_rows) {
  const int experts = op.count + op.shared, visits = rows * (op.chosen + op.shared);
  const int groups = std::min(experts, visits);
  return std::min(groups + (visits - groups) / tile_rows, groups * ceil_div(rows, tile_rows));
}

void multiply_groups(const Queue& queue, const GroupedProduct& product) {
  if (!queue.gpu.is_hopper()) {
    multiply_groups_portably(queue, product);
  } else if (product.groups.tile_rows <= kNarrowTileRows) {
    multiply_narrow_groups_on_hopper(queue, product);
  } else {
    multiply_wide_groups_on_hopper(queue, product);
  }
}

}  // namespace

Experts::Parts Experts::lay_out(const OctavoProgram& program) {
  Parts parts = {};
  for (const OctavoOp* any : backend::ops_of(program)) {
    if (any->kind != OCTAVO_OP_EXPERTS) continue;
    const OctavoExperts& op = any->experts;
    const int rows = most_rows(program, op);
    const size_t experts = op.count + op.shared, visits = static_cast<size_t>(rows) * (op.chosen + op.shared);
    const auto need = [](size_t& most, size_t bytes) { most = std::max(most, round_up(bytes, kAlignment)); };
    need(parts.totals, sizeof(uint32_t) * (experts + 1));
    need(parts.scores, sizeof(float) * experts * rows);
    need(parts.shares, sizeof(float) * visits);
    need(parts.visits, sizeof(int32_t) * experts * rows);
    need(parts.tiles, sizeof(Group) * (experts + visits / kNarrowTileRows));
    if (op.order != OCTAVO_NONE) need(parts.reordered, sizeof(uint16_t) * visits * program.weights[op.up].columns);
    need(parts.hidden, sizeof(uint16_t) * visits * program.weights[op.down].columns);
    need(parts.results, sizeof(uint16_t) * visits * program.values[op.out].width);
  }
  // Sizes become offsets.
  for (size_t* part : {&parts.totals, &parts.scores, &parts.shares, &parts.visits, &parts.tiles, &parts.reordered,
                       &parts.hidden, &parts.results}) {
    parts.end += std::exchange(*part, parts.end);
  }
  return parts;
}

size_t Experts::workspace_bytes(const OctavoProgram& program) { return lay_out(program).end; }

Experts::Experts(const OctavoProgram& program, const BatchRow* batch_rows)
    : batch_rows_(batch_rows),
      parts_(lay_out(program)),
      workspace_(parts_.end > 0 ? allocate_zeros<std::byte>(parts_.end) : nullptr) {}

ExpertsCall Experts::resolve(const OctavoProgram& program, const OctavoExperts& op, const Weights& weights,
                             const void* in, void* out) const {
  const bool is_ordered = op.order != OCTAVO_NONE;
  return {.op = op,
          .router = {.dtype = program.dtype,
                     .epilogue = Epilogue::kF32,
                     .rows = most_rows(program, op),
                     .columns = op.count + op.shared,
                     .depth = program.values[op.in].width,
                     .in = in,
                     .weight = weights[op.router],
                     .bias = weights[op.router_bias],
                     .out = part<void>(parts_.scores)},
          .reordering = {.orders = static_cast<const float*>(weights[op.order]),
                         .in = in,
                         .out = part<void>(parts_.reordered),
                         .ways = op.chosen + op.shared,
                         .in_width = program.values[op.in].width,
                         .out_width = program.weights[op.up].columns},
          .up = {.dtype = program.dtype,
                 .stack = Stack::of_experts(program.weights[op.up], op, true),
                 .ways = is_ordered ? 1 : op.chosen + op.shared,
                 .limit = op.limit,
                 .in = is_ordered ? part<void>(parts_.reordered) : in,
                 .weight = static_cast<const uint8_t*>(weights[op.up]),
                 .bias = weights[op.up_bias],
                 .out = part<void>(parts_.hidden)},
          .down = {.dtype = program.dtype,
                   .stack = Stack::of_experts(program.weights[op.down], op, false),
                   .ways = 1,
                   .in = part<void>(parts_.hidden),
                   .weight = static_cast<const uint8_t*>(weights[op.down]),
                   .bias = weights[op.down_bias],
                   .out = part<void>(parts_.results)},
          .out = out};
}

void Experts::mix(const Queue& queue, const Linears& linears, const ExpertsCall& call, int rows) const {
  Product router = call.router;
  router.rows = rows;
  linears.multiply(queue, router);

  const OctavoExperts& op = call.op;
  const int tile_rows = choose_tile_rows(queue.gpu, op, rows);
  // Steps are padded only when each token row is an output row, so the batch's rows tell the padding of both kinds.
  const Routing routing = {.rows = rows,
                           .count = op.count,
                           .shared = op.shared,
                           .chosen = op.chosen,
                           .renormalise = op.renormalise != 0,
                           .batch_rows = batch_rows_,
                           .scores = part<float>(parts_.scores),
                           .shares = part<float>(parts_.shares),
                           .totals = part<uint32_t>(parts_.totals),
                           .groups = {.visits = part<int32_t>(parts_.visits),
                                      .capacity = rows,
                                      .of_tile = part<Group>(parts_.tiles),
                                      .most_tiles = most_tiles(op, rows, tile_rows),
                                      .tile_rows = tile_rows}};
  route(queue, routing);
  if (call.reordering.orders != nullptr) reorder(queue, routing.groups, call.reordering);
  for (GroupedProduct product : {call.up, call.down}) {
    product.groups = routing.groups;
    multiply_groups(queue, product);
  }
  combine(queue, routing, call.down.dtype, call.down.stack.rows, call.down.out, call.out);
}

}  // namespace octavo::cuda
