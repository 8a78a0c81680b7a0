#include "cuda/forward.h"

#include <algorithm>
#include <array>
#include <span>

namespace octavo::cuda {
namespace {

// The main one first. Any may be OCTAVO_NONE.
std::vector<int32_t> inputs_of(const OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_ADD_POSITIONS: return {op.add_positions.in};
    case OCTAVO_OP_NORM: return {op.norm.in, op.norm.residual};
    case OCTAVO_OP_LINEAR: return {op.linear.in};
    case OCTAVO_OP_ACTIVATION: return {op.activation.in};
    case OCTAVO_OP_ROPE_STORE: return {op.rope_store.in};
    case OCTAVO_OP_ATTENTION: return {op.attention.in};
    case OCTAVO_OP_SELECT: return {op.select.in};
    case OCTAVO_OP_GATE: return {op.gate.in, op.gate.gate, op.gate.addend};
    case OCTAVO_OP_EXPERTS: return {op.experts.in};
    case OCTAVO_OP_DELTA_RULE: return {op.delta_rule.in};
    case OCTAVO_OP_GATHER: return {op.gather.in, op.gather.more};
    case OCTAVO_OP_EMBED: break;
  }
  return {OCTAVO_NONE};
}

// For each value, the index of the last op that reads it, or -1.
std::vector<int> find_last_readers(const OctavoProgram& program) {
  std::vector<int> last_readers(program.value_count, -1);
  for (int index = 0; index < program.op_count; ++index) {
    for (const int32_t value : inputs_of(*program.ops[index])) {
      if (value != OCTAVO_NONE) last_readers[value] = index;
    }
  }
  return last_readers;
}

// A product may read past the last row of its input, and so past the arena's end.
size_t padded_arena_bytes(const OctavoProgram& program) {
  int depth = 0;
  for (const OctavoOp* op : std::span(program.ops, program.op_count)) {
    if (op->kind == OCTAVO_OP_LINEAR) depth = std::max(depth, program.values[op->linear.in].width);
    if (op->kind == OCTAVO_OP_EXPERTS) depth = std::max(depth, program.values[op->experts.in].width);
  }
  return program.arena_bytes + sizeof(uint16_t) * kReadableRows * depth;
}

}  // namespace

uint64_t Forward::workspace_bytes(const OctavoProgram& program) {
  return padded_arena_bytes(program) + Experts::workspace_bytes(program);
}

Forward::Forward(const Gpu& gpu, const OctavoProgram& program, const Weights& weights, const Slots& slots,
                 const Attention& attention, DeltaRules& delta_rules)
    : weights_(weights),
      slots_(slots),
      attention_(attention),
      values_(program.values, program.values + program.value_count),
      arena_(allocate_zeros<std::byte>(padded_arena_bytes(program))),
      experts_(program, slots.batch().rows) {
  const std::vector<int> last_readers = find_last_readers(program);
  for (int index = 0; index < program.op_count; ++index) {
    const OctavoOp& op = *program.ops[index];
    const auto sole_reader = [&](int32_t out) {
      return last_readers[out] == index + 1 ? program.ops[index + 1] : nullptr;
    };
    if (op.kind == OCTAVO_OP_LINEAR) {
      if (add_linear(gpu, program, op.linear, sole_reader(op.linear.out))) ++index;
    } else if (op.kind == OCTAVO_OP_ROPE_STORE) {
      if (add_rope_store(program, op.rope_store, sole_reader(op.rope_store.out))) ++index;
    } else if (op.kind == OCTAVO_OP_DELTA_RULE) {
      add_delta_rule(program, op.delta_rule, delta_rules);
    } else if (op.kind == OCTAVO_OP_EXPERTS) {
      add_experts(program, op.experts);
    } else {
      add_single(op);
    }
  }
}

void Forward::add_single(const OctavoOp& op) {
  const Slots::Arrays& arrays = slots_.arrays();
  const void* in = address(inputs_of(op)[0]);
  const auto add = [&](int32_t out, auto launch) {
    stages_.push_back({out, [=](const Queue& queue, const Rows& rows, const AttentionStep&) { launch(queue, rows); }});
  };
  switch (op.kind) {
    case OCTAVO_OP_EMBED:
      return add(op.embed.out, [table = weights_[op.embed.table], tokens = arrays.tokens, scale = op.embed.scale](
                                   auto& queue, auto& out) { embed(queue, out, table, tokens, scale); });
    case OCTAVO_OP_ADD_POSITIONS:
      return add(op.add_positions.out,
                 [in, table = weights_[op.add_positions.table], offset = op.add_positions.offset, rows = arrays.rows](
                     auto& queue, auto& out) { add_positions(queue, out, in, table, offset, rows); });
    case OCTAVO_OP_NORM: {
      const NormOperands operands = {.in = in,
                                     .residual = address(op.norm.residual),
                                     .sum = address(op.norm.sum),
                                     .weight = weights_[op.norm.weight],
                                     .bias = weights_[op.norm.bias],
                                     .kind = op.norm.kind,
                                     .epsilon = op.norm.epsilon,
                                     .weight_offset = op.norm.weight_offset};
      return add(op.norm.out, [operands](auto& queue, auto& out) { normalise(queue, out, operands); });
    }
    case OCTAVO_OP_ACTIVATION:
      return add(op.activation.out, [in, activation = op.activation](auto& queue, auto& out) {
        apply_activation(queue, out, in, activation.kind, activation.gated);
      });
    case OCTAVO_OP_GATE: {
      const GateOperands operands = {in, address(op.gate.gate), address(op.gate.addend), values_[op.gate.gate].width};
      return add(op.gate.out, [operands](auto& queue, auto& out) { apply_gate(queue, out, operands); });
    }
    case OCTAVO_OP_GATHER: {
      const GatherOperands operands = {.in = in,
                                       .more = address(op.gather.more),
                                       .order = static_cast<const float*>(weights_[op.gather.order]),
                                       .in_width = values_[op.gather.in].width,
                                       .more_width = op.gather.more == OCTAVO_NONE ? 0 : values_[op.gather.more].width};
      return add(op.gather.out, [operands](auto& queue, auto& out) { gather_columns(queue, out, operands); });
    }
    case OCTAVO_OP_SELECT:
      return add(op.select.out,
                 [in, rows = arrays.output_rows](auto& queue, auto& out) { select_rows(queue, out, in, rows); });
    default: {
      const AttentionCall call = {op.attention, in, address(op.attention.out),
                                  static_cast<const float*>(weights_[op.attention.sinks])};
      stages_.push_back({op.attention.out, [this, call](const Queue& queue, const Rows&, const AttentionStep& step) {
                           attention_.attend(queue, step, call);
                         }});
    }
  }
}

void Forward::add_delta_rule(const OctavoProgram& program, const OctavoDeltaRule& op, DeltaRules& delta_rules) {
  const delta::Layer layer = delta_rules.add(program, op, weights_, address(op.in), address(op.out));
  stages_.push_back({op.out, [&delta_rules, layer](const Queue& queue, const Rows&, const AttentionStep& step) {
                       delta_rules.launch(queue, step.batch, step.rows, layer);
                     }});
}

void Forward::add_experts(const OctavoProgram& program, const OctavoExperts& op) {
  const ExpertsCall call = experts_.resolve(program, op, weights_, address(op.in), address(op.out));
  products_.push_back(call.router);
  stages_.push_back({op.out, [this, call](const Queue& queue, const Rows& out, const AttentionStep&) {
                       experts_.mix(queue, linears_, call, out.count);
                     }});
}

bool Forward::add_linear(const Gpu& gpu, const OctavoProgram& program, const OctavoLinear& op,
                         const OctavoOp* sole_reader) {
  Product product = {.dtype = program.dtype,
                     .epilogue = values_[op.out].dtype == OCTAVO_F32 ? Epilogue::kF32 : Epilogue::kElement,
                     .rows = RowCounts{program.limits.tokens, program.limits.outputs}.of(values_[op.out].rows),
                     .columns = values_[op.out].width,
                     .depth = values_[op.in].width,
                     .in = address(op.in),
                     .weight = weights_[op.weight],
                     .bias = weights_[op.bias],
                     .out = address(op.out)};
  const bool fused =
      sole_reader != nullptr && sole_reader->kind == OCTAVO_OP_ACTIVATION && sole_reader->activation.gated &&
      (sole_reader->activation.kind == OCTAVO_SILU || sole_reader->activation.kind == OCTAVO_GELU_TANH) &&
      Linears::fuses_gate(gpu, product);
  if (fused) {
    product.epilogue = sole_reader->activation.kind == OCTAVO_SILU ? Epilogue::kSiluGate : Epilogue::kGeluGate;
    product.out = address(sole_reader->activation.out);
  }
  products_.push_back(product);
  stages_.push_back(
      {op.out, [this, product, cap = op.softcap](const Queue& queue, const Rows& out, const AttentionStep&) {
         Product sized = product;
         sized.rows = out.count;
         linears_.multiply(queue, sized);
         if (cap > 0) apply_softcap(queue, out, cap);
       }});
  return fused;
}

bool Forward::add_rope_store(const OctavoProgram& program, const OctavoRopeStore& op, const OctavoOp* sole_reader) {
  const RopeStoreCall store = {
      .op = op,
      .in = address(op.in),
      .out = address(op.out),
      .query_norm = weights_[op.query_norm],
      .key_norm = weights_[op.key_norm],
      .frequencies = static_cast<const float*>(weights_[op.frequencies]),
      .frequency_count = op.frequencies == OCTAVO_NONE ? 0 : program.weights[op.frequencies].columns};
  if (sole_reader == nullptr || sole_reader->kind != OCTAVO_OP_ATTENTION ||
      sole_reader->attention.cache.group != op.cache.group || sole_reader->attention.cache.layer != op.cache.layer) {
    stages_.push_back({op.out, [this, store](const Queue& queue, const Rows&, const AttentionStep& step) {
                         attention_.rope_store(queue, step, store);
                       }});
    return false;
  }
  const AttentionCall call = {sole_reader->attention, store.out, address(sole_reader->attention.out),
                              static_cast<const float*>(weights_[sole_reader->attention.sinks])};
  stages_.push_back({op.out, [this, store, call](const Queue& queue, const Rows&, const AttentionStep& step) {
                       attention_.rope_store_and_attend(queue, step, store, call);
                     }});
  return true;
}

void Forward::launch(const Queue& queue, RowCounts rows, AttentionPlan plan) const {
  const AttentionStep step = {plan, slots_.batch(), rows.tokens};
  for (const Stage& stage : stages_) {
    const OctavoValue& out = values_[stage.out];
    const int count = rows.of(out.rows);
    if (count > 0) stage.launch(queue, {out.dtype, count, out.width, address(stage.out)}, step);
  }
}

}  // namespace octavo::cuda
