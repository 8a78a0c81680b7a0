#include "cuda/forward.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "common/program.h"
#include "cuda/packed/packed.h"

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
    case OCTAVO_OP_INPUT: return {op.input.in};
    case OCTAVO_OP_MERGE: return {op.merge.in};
    case OCTAVO_OP_ADAPT: return {op.adapt.base, op.adapt.in};
    case OCTAVO_OP_SUM:
    case OCTAVO_OP_JOIN:
    case OCTAVO_OP_SEND: return {op.transfer.in, OCTAVO_NONE};
    case OCTAVO_OP_RECEIVE:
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
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind == OCTAVO_OP_LINEAR) depth = std::max(depth, program.values[op->linear.in].width);
    if (op->kind == OCTAVO_OP_EXPERTS) depth = std::max(depth, program.values[op->experts.in].width);
  }
  return program.arena_bytes + sizeof(uint16_t) * kReadableRows * depth;
}

}  // namespace

// Goes through a program's ops, and tells what may be fused with the current one.
class Forward::Walk {
 public:
  explicit Walk(const OctavoProgram& program) : program_(program), last_readers_(find_last_readers(program)) {}

  const OctavoProgram& program() const { return program_; }

  // Moves to the next op, and gives it; or null at the end.
  const OctavoOp* advance() { return ++index_ < program_.op_count ? program_.ops[index_] : nullptr; }

  // The next op, if it alone reads this output of the current one.
  const OctavoOp* sole_reader(int32_t out) const {
    return last_readers_[out] == index_ + 1 ? program_.ops[index_ + 1] : nullptr;
  }

  // The weight of the next op, if that is a linear which rounds this value.
  const OctavoWeight* rounding_reader(int32_t out) const {
    const OctavoOp* next = index_ + 1 < program_.op_count ? program_.ops[index_ + 1] : nullptr;
    if (next == nullptr || next->kind != OCTAVO_OP_LINEAR || next->linear.in != out) return nullptr;
    const OctavoWeight& weight = program_.weights[next->linear.weight];
    return rounds_input(weight) ? &weight : nullptr;
  }

  // Passes rows that an op has rounded to the linear after it.
  void hand_on(const RoundedRows& rows) { handed_on_ = rows; }
  RoundedRows take_over() { return std::exchange(handed_on_, {}); }

 private:
  const OctavoProgram& program_;
  std::vector<int> last_readers_;
  int index_ = -1;
  RoundedRows handed_on_;
};

uint64_t Forward::workspace_bytes(const OctavoProgram& program) {
  return padded_arena_bytes(program) + Experts::workspace_bytes(program) + RoundedInputs::workspace_bytes(program);
}

Forward::Forward(const Gpu& gpu, const OctavoProgram& program, const Weights& weights, const Slots& slots,
                 const Attention& attention, const Adapters& adapters, DeltaRules& delta_rules,
                 const Transfers& transfers)
    : weights_(weights),
      slots_(slots),
      attention_(attention),
      adapters_(adapters),
      values_(program.values, program.values + program.value_count),
      arena_(allocate_zeros<std::byte>(padded_arena_bytes(program))),
      experts_(program, slots.batch().rows),
      rounded_inputs_(program) {
  Walk walk(program);
  while (const OctavoOp* op = walk.advance()) {
    switch (op->kind) {
      case OCTAVO_OP_NORM: add_norm(walk, op->norm); break;
      case OCTAVO_OP_LINEAR: add_linear(gpu, walk, op->linear); break;
      case OCTAVO_OP_ROPE_STORE: add_rope_store(walk, op->rope_store); break;
      case OCTAVO_OP_DELTA_RULE: add_delta_rule(program, op->delta_rule, delta_rules); break;
      case OCTAVO_OP_EXPERTS: add_experts(program, op->experts); break;
      case OCTAVO_OP_ADAPT:
        add_single(program, *op);
        for (const AdapterKernel kernel : {adapters::shrink, adapters::expand}) add_adapt(program, op->adapt, kernel);
        break;
      case OCTAVO_OP_SUM:
      case OCTAVO_OP_JOIN:
      case OCTAVO_OP_SEND:
      case OCTAVO_OP_RECEIVE: add_transfer(*op, transfers); break;
      default: add_single(program, *op);
    }
  }
}

void Forward::add_single(const OctavoProgram& program, const OctavoOp& op) {
  const Slots::Arrays& arrays = slots_.arrays();
  const void* in = address(inputs_of(op)[0]);
  const auto add = [&](int32_t out, auto launch) {
    stages_.push_back({out, [=](const Queue& queue, const Rows& rows, const AttentionStep&) { launch(queue, rows); }});
  };
  switch (op.kind) {
    case OCTAVO_OP_EMBED: {
      const Table table = {weights_[op.embed.table], op.embed.first_token, program.weights[op.embed.table].rows};
      return add(op.embed.out, [table, tokens = arrays.tokens, scale = op.embed.scale](auto& queue, auto& out) {
        embed(queue, out, table, tokens, scale);
      });
    }
    case OCTAVO_OP_ADD_POSITIONS:
      return add(op.add_positions.out,
                 [in, table = weights_[op.add_positions.table], offset = op.add_positions.offset, rows = arrays.rows](
                     auto& queue, auto& out) { add_positions(queue, out, in, table, offset, rows); });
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
    case OCTAVO_OP_INPUT:
      return add(op.input.out,
                 [in, insets = arrays.insets](auto& queue, auto& out) { take_insets(queue, out, in, insets); });
    case OCTAVO_OP_MERGE:
      return add(op.merge.out, [in, merge = op.merge](auto& queue, auto& out) {
        merge.averages != 0 ? average_rows(queue, out, in, merge.count) : copy_rows(queue, out, in);
      });
    case OCTAVO_OP_ADAPT: return add(op.adapt.out, [in](auto& queue, auto& out) { copy_rows(queue, out, in); });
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

void Forward::add_transfer(const OctavoOp& op, const Transfers& transfers) {
  const void* in = address(op.transfer.in);
  const int in_width = in == nullptr ? 0 : values_[op.transfer.in].width;
  const auto launch = [=, kind = op.kind, &transfers](const Queue& queue, const Rows& rows, const AttentionStep&) {
    if (kind == OCTAVO_OP_SUM) transfers.sum(queue, rows, in);
    if (kind == OCTAVO_OP_JOIN) transfers.join(queue, rows, in, in_width);
    if (kind == OCTAVO_OP_SEND) transfers.send(queue, rows);
    if (kind == OCTAVO_OP_RECEIVE) transfers.receive(queue, rows);
  };
  stages_.push_back({op.kind == OCTAVO_OP_SEND ? op.transfer.in : op.transfer.out, launch});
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

void Forward::add_adapt(const OctavoProgram& program, const OctavoAdapt& op, AdapterKernel kernel) {
  const auto launch = [this, kernel, problem = adapters_.resolve(program, op, address(op.in), address(op.out))](
                          const Queue& queue, const Rows& out, const AttentionStep&) {
    kernel(queue, problem, adapters_.tiles_for(out.count));
  };
  stages_.push_back({.out = op.out, .launch = launch, .adapts = true});
}

void Forward::add_norm(Walk& walk, const OctavoNorm& op) {
  NormOperands operands = {.in = address(op.in),
                           .residual = address(op.residual),
                           .sum = address(op.sum),
                           .weight = weights_[op.weight],
                           .bias = weights_[op.bias],
                           .kind = op.kind,
                           .epsilon = op.epsilon,
                           .weight_offset = op.weight_offset};
  if (const OctavoWeight* weight = walk.rounding_reader(op.out)) {
    operands.rounded = rounded_inputs_.place(*weight);
    operands.rounded_only = walk.sole_reader(op.out) != nullptr;
    walk.hand_on(operands.rounded);
  }
  stages_.push_back({op.out, [operands](const Queue& queue, const Rows& out, const AttentionStep&) {
                       normalise(queue, out, operands);
                     }});
}

RoundedRows Forward::round_input(Walk& walk, const OctavoLinear& op) {
  if (const RoundedRows ready = walk.take_over(); ready.exist()) return ready;
  const RoundedRows rounded = rounded_inputs_.place(walk.program().weights[op.weight]);
  stages_.push_back(
      {op.in, [rounded](const Queue& queue, const Rows& in, const AttentionStep&) { round_rows(queue, rounded, in); }});
  return rounded;
}

void Forward::fuse_gate(Walk& walk, const OctavoLinear& op, Product& product) const {
  const OctavoOp* reader = walk.sole_reader(op.out);
  if (reader == nullptr || reader->kind != OCTAVO_OP_ACTIVATION) return;
  const OctavoActivation& gate = reader->activation;
  if (!gate.gated || (gate.kind != OCTAVO_SILU && gate.kind != OCTAVO_GELU_TANH)) return;
  walk.advance();
  product.epilogue = gate.kind == OCTAVO_SILU ? Epilogue::kSiluGate : Epilogue::kGeluGate;
  product.out = address(gate.out);

  // No tile holds a whole row, nor always a whole group, so it can round only by a fixed scale.
  const OctavoWeight* next = walk.rounding_reader(gate.out);
  if (product.rounded() && next != nullptr && next->format.input_scale > 0 && next->columns % kRoundedGroup == 0 &&
      walk.sole_reader(gate.out) != nullptr) {
    product.rounded_out = rounded_inputs_.place(*next, product.rounded_in);
    walk.hand_on(product.rounded_out);
  }
}

void Forward::add_linear(const Gpu& gpu, Walk& walk, const OctavoLinear& op) {
  const OctavoProgram& program = walk.program();
  const OctavoWeight& weight = program.weights[op.weight];
  Product product = {.dtype = program.dtype,
                     .epilogue = values_[op.out].dtype == OCTAVO_F32 ? Epilogue::kF32 : Epilogue::kElement,
                     .rows = RowCounts{program.limits.tokens, program.limits.outputs}.of(values_[op.out].rows),
                     .columns = values_[op.out].width,
                     .depth = values_[op.in].width,
                     .in = address(op.in),
                     .weight = weights_[op.weight],
                     .bias = weights_[op.bias],
                     .out = address(op.out)};
  if (rounds_input(weight)) {
    product.rounded_in = round_input(walk, op);
    product.rounded_weight = rounded_weight(weight, product.weight);
  }
  const std::optional packed = is_packed(weight) ? std::optional(PackedWeight::of(weight)) : std::nullopt;
  if (packed ? packed->fuses_gate() : Linears::fuses_gate(gpu, product)) fuse_gate(walk, op, product);

  // An adapter works on the product where it lands. Its first half runs while the product begins to load its weight.
  const OctavoOp* reader = product.gated() ? nullptr : walk.sole_reader(op.out);
  const bool is_adapted = reader != nullptr && reader->kind == OCTAVO_OP_ADAPT && reader->adapt.in != op.out;
  if (is_adapted) {
    product.out = address(walk.advance()->adapt.out);
    add_adapt(program, reader->adapt, adapters::shrink);
  }
  if (!packed) products_.push_back(product);
  stages_.push_back(
      {op.out, [this, product, packed, cap = op.softcap](const Queue& queue, const Rows& out, const AttentionStep&) {
         Product sized = product;
         sized.rows = out.count;
         packed ? multiply_packed(queue, sized, *packed) : linears_.multiply(queue, sized);
         if (cap > 0) apply_softcap(queue, out, cap);
       }});
  if (is_adapted) add_adapt(program, reader->adapt, adapters::expand);
}

void Forward::add_rope_store(Walk& walk, const OctavoRopeStore& op) {
  const OctavoProgram& program = walk.program();
  const OctavoOp* sole_reader = walk.sole_reader(op.out);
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
    return;
  }
  walk.advance();
  const AttentionCall call = {sole_reader->attention, store.out, address(sole_reader->attention.out),
                              static_cast<const float*>(weights_[sole_reader->attention.sinks])};
  stages_.push_back({op.out, [this, store, call](const Queue& queue, const Rows&, const AttentionStep& step) {
                       attention_.rope_store_and_attend(queue, step, store, call);
                     }});
}

void Forward::launch(const Queue& queue, RowCounts rows, StepPlan plan) const {
  const AttentionStep step = {plan.attention, slots_.batch(), rows.tokens};
  for (const Stage& stage : stages_) {
    const OctavoValue& out = values_[stage.out];
    const int count = rows.of(out.rows);
    if (count > 0 && (plan.adapts || !stage.adapts))
      stage.launch(queue, {out.dtype, count, out.width, address(stage.out)}, step);
  }
}

}  // namespace octavo::cuda
