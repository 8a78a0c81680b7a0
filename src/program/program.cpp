#include "program/program.h"

#include "base/error.h"

namespace octavo {
namespace {

std::vector<int32_t*> possible_fields(OctavoOp& op) {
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
  }
  check_failed("a known kind of op", __FILE__, __LINE__);
}

}  // namespace

std::vector<int32_t*> value_fields(OctavoOp& op) {
  std::vector<int32_t*> fields = possible_fields(op);
  std::erase_if(fields, [](const int32_t* field) { return *field == OCTAVO_NONE; });
  return fields;
}

std::vector<int32_t> values_of(OctavoOp op) {
  std::vector<int32_t> values;
  for (const int32_t* field : value_fields(op)) values.push_back(*field);
  return values;
}

}  // namespace octavo
