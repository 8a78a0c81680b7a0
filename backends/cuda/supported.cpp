#include "cuda/supported.h"

#include <bit>
#include <span>
#include <string>

#include "common/entry.h"
#include "common/program.h"
#include "cuda/adapters/kernels.h"
#include "cuda/delta/kernels.h"
#include "cuda/experts/kernels.h"
#include "cuda/rowwise/rowwise.h"
#include "cuda/sampler/kernels.h"

namespace octavo::cuda {
namespace {

[[noreturn]] void refuse(const std::string& what) {
  throw backend::Failure(OCTAVO_UNSUPPORTED, "the CUDA back end does not support " + what);
}

void require_at_most(int count, int most, const std::string& what) {
  if (count > most) refuse(what + " of " + std::to_string(count) + ": the most is " + std::to_string(most));
}

void require_known(int kind, int last, const std::string& what) {
  if (kind < 0 || kind > last) refuse(what + " kind " + std::to_string(kind));
}

void require_delta_rule(const OctavoProgram& program, const OctavoDeltaRule& op) {
  for (const auto& [dim, name] : {std::pair(op.key_dim, "key"), std::pair(op.value_dim, "value")}) {
    if (dim >= delta::kDimUnit && dim <= delta::kMaxDim && std::has_single_bit<unsigned>(dim)) continue;
    refuse(std::string("a delta rule's ") + name + " heads of size " + std::to_string(dim) +
           ": it must be 32, 64 or 128");
  }
  require_at_most(program.weights[op.convolution].rows, delta::kMaxTaps, "a delta rule's convolution with a length");
}

void require_experts(const OctavoProgram& program, const OctavoExperts& op) {
  require_at_most(op.count, kMaxRoutedExperts, "a count of routed experts");
  require_at_most(op.chosen, kMaxChosenExperts, "a count of chosen experts");
  require_at_most(op.shared, kMaxSharedExperts, "a count of shared experts");
  for (const int32_t matrix : {op.up, op.down}) {
    if (program.weights[matrix].format.input != OCTAVO_PLAIN) refuse("rounding the inputs of experts");
    const int width = program.weights[matrix].columns;
    if (width % kBlockColumns != 0)
      refuse("experts of width " + std::to_string(width) + ": it must be a multiple of 32");
  }
}

void require_rounding(const Gpu& gpu, const OctavoWeight& weight) {
  const OctavoFormat& format = weight.format;
  const bool fp8 =
      format.input == OCTAVO_FP8 && gpu.is_hopper() && (format.group == 0 || format.group == kRoundedGroup);
  const bool int8 = format.input == OCTAVO_INT8 && format.group == 0;
  if ((fp8 || int8) && format.input == format.packing && format.input_group == format.group && !format.has_zeros)
    return;
  refuse(std::string("the rounding of inputs that ") + weight.name + " asks for");
}

void require_op(const OctavoProgram& program, const OctavoOp& op) {
  const auto require_octets = [&](int32_t value, const std::string& what) {
    const int width = program.values[value].width;
    if (width % 8 != 0) refuse(what + " of width " + std::to_string(width) + ": it must be a multiple of 8");
  };
  switch (op.kind) {
    case OCTAVO_OP_EMBED:
      require_octets(op.embed.out, "an embedding");
      if (program.weights[op.embed.table].format.packing != OCTAVO_PLAIN) refuse("a packed embedding");
      break;
    case OCTAVO_OP_ADD_POSITIONS: require_octets(op.add_positions.out, "a position table"); break;
    case OCTAVO_OP_NORM:
      require_known(op.norm.kind, OCTAVO_NORM_LAYER, "norm");
      require_octets(op.norm.out, "a norm");
      require_at_most(program.values[op.norm.out].width, kMaxNormWidth, "a norm's width");
      break;
    case OCTAVO_OP_LINEAR:
      require_octets(op.linear.in, "a linear's input");
      if (program.weights[op.linear.weight].format.packing == OCTAVO_MXFP4) refuse("MXFP4 outside experts");
      if (op.linear.softcap > 0 && program.values[op.linear.out].dtype != OCTAVO_F32)
        refuse("a softcap on a linear but the logits'");
      break;
    case OCTAVO_OP_GATE: require_octets(op.gate.out, "a gate"); break;
    case OCTAVO_OP_ACTIVATION:
      require_known(op.activation.kind, OCTAVO_GELU_QUICK, "activation");
      require_octets(op.activation.out, "an activation");
      break;
    case OCTAVO_OP_DELTA_RULE:
      require_octets(op.delta_rule.in, "a delta rule's input");
      require_delta_rule(program, op.delta_rule);
      break;
    case OCTAVO_OP_EXPERTS:
      require_octets(op.experts.in, "experts' input");
      require_experts(program, op.experts);
      break;
    case OCTAVO_OP_INPUT: require_octets(op.input.out, "an image's rows"); break;
    case OCTAVO_OP_MERGE: require_octets(op.merge.in, "merged rows"); break;
    case OCTAVO_OP_ADAPT:
      require_octets(op.adapt.in, "an adapter's input");
      require_at_most(program.limits.adapter_rank, adapters::kMostRank, "an adapter's rank");
      if (program.values[op.adapt.out].dtype != program.dtype) refuse("an adapter on the logits");
      break;
    case OCTAVO_OP_SELECT: require_octets(op.select.out, "a selection"); break;
    case OCTAVO_OP_SUM: require_octets(op.transfer.out, "a sum over ranks"); [[fallthrough]];
    case OCTAVO_OP_JOIN:
      if (program.peers == nullptr || program.peers->ranks < 2) refuse("a sum or a join without other ranks");
      break;
    case OCTAVO_OP_SEND:
    case OCTAVO_OP_RECEIVE:
    case OCTAVO_OP_GATHER:
    case OCTAVO_OP_ROPE_STORE:
    case OCTAVO_OP_ATTENTION: break;
    default: refuse("op kind " + std::to_string(op.kind));
  }
}

}  // namespace

void require_supported(const Gpu& gpu, const OctavoProgram& program) {
  if (program.dtype != OCTAVO_BF16 && program.dtype != OCTAVO_F16) refuse("float32: use bfloat16 or float16");
  if (program.logits != OCTAVO_NONE)
    require_at_most(program.values[program.logits].width, kMaxVocabulary, "a vocabulary");
  for (const OctavoWeight& weight : std::span(program.weights, program.weight_count)) {
    require_known(weight.format.packing, OCTAVO_FP8, "packing");
    if (weight.format.input != OCTAVO_PLAIN) require_rounding(gpu, weight);
  }
  for (const OctavoOp* op : backend::ops_of(program)) require_op(program, *op);
}

}  // namespace octavo::cuda
