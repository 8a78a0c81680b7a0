#include "program/program.h"

#include "base/error.h"

namespace octavo {
namespace {

std::vector<int32_t*> possible_values(OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return {&op.embed.out};
    case OCTAVO_OP_ADD_POSITIONS: return {&op.add_positions.in, &op.add_positions.out};
    case OCTAVO_OP_NORM: return {&op.norm.in, &op.norm.residual, &op.norm.sum, &op.norm.out};
    case OCTAVO_OP_LINEAR: return {&op.linear.in, &op.linear.out};
    case OCTAVO_OP_ACTIVATION: return {&op.activation.in, &op.activation.out};
    case OCTAVO_OP_ROPE_STORE: return {&op.rope_store.in, &op.rope_store.out};
    case OCTAVO_OP_ATTENTION: return {&op.attention.in, &op.attention.out};
    case OCTAVO_OP_SELECT: return {&op.select.in, &op.select.out};
    case OCTAVO_OP_GATE: return {&op.gate.in, &op.gate.gate, &op.gate.addend, &op.gate.out};
    case OCTAVO_OP_EXPERTS: return {&op.experts.in, &op.experts.out};
    case OCTAVO_OP_DELTA_RULE: return {&op.delta_rule.in, &op.delta_rule.out};
    case OCTAVO_OP_GATHER: return {&op.gather.in, &op.gather.more, &op.gather.out};
    case OCTAVO_OP_SUM:
    case OCTAVO_OP_JOIN:
    case OCTAVO_OP_SEND:
    case OCTAVO_OP_RECEIVE: return {&op.transfer.in, &op.transfer.out};
    case OCTAVO_OP_INPUT: return {&op.input.in, &op.input.out};
    case OCTAVO_OP_MERGE: return {&op.merge.in, &op.merge.out};
    case OCTAVO_OP_ADAPT: return {&op.adapt.in, &op.adapt.base, &op.adapt.out};
  }
  check_failed("a known kind of op", __FILE__, __LINE__);
}

std::vector<int32_t*> possible_weights(OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return {&op.embed.table};
    case OCTAVO_OP_ADD_POSITIONS: return {&op.add_positions.table};
    case OCTAVO_OP_NORM: return {&op.norm.weight, &op.norm.bias};
    case OCTAVO_OP_LINEAR: return {&op.linear.weight, &op.linear.bias};
    case OCTAVO_OP_ROPE_STORE: return {&op.rope_store.query_norm, &op.rope_store.key_norm, &op.rope_store.frequencies};
    case OCTAVO_OP_ATTENTION: return {&op.attention.sinks};
    case OCTAVO_OP_EXPERTS:
      return {&op.experts.router,  &op.experts.router_bias, &op.experts.order,    &op.experts.up,
              &op.experts.up_bias, &op.experts.down,        &op.experts.down_bias};
    case OCTAVO_OP_DELTA_RULE:
      return {&op.delta_rule.convolution, &op.delta_rule.decay_rate, &op.delta_rule.decay_bias, &op.delta_rule.norm};
    case OCTAVO_OP_GATHER: return {&op.gather.order};
    case OCTAVO_OP_ACTIVATION:
    case OCTAVO_OP_SELECT:
    case OCTAVO_OP_GATE:
    case OCTAVO_OP_SUM:
    case OCTAVO_OP_JOIN:
    case OCTAVO_OP_SEND:
    case OCTAVO_OP_RECEIVE:
    case OCTAVO_OP_INPUT:
    case OCTAVO_OP_MERGE:
    case OCTAVO_OP_ADAPT: return {};
  }
  check_failed("a known kind of op", __FILE__, __LINE__);
}

std::vector<int32_t*> present(std::vector<int32_t*> fields) {
  std::erase_if(fields, [](const int32_t* field) { return *field == OCTAVO_NONE; });
  return fields;
}

}  // namespace

std::vector<int32_t*> value_fields(OctavoOp& op) { return present(possible_values(op)); }

std::vector<int32_t*> weight_fields(OctavoOp& op) { return present(possible_weights(op)); }

std::vector<int32_t> values_of(OctavoOp op) {
  std::vector<int32_t> values;
  for (const int32_t* field : value_fields(op)) values.push_back(*field);
  return values;
}

}  // namespace octavo
