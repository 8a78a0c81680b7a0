#include "cpu/program.h"

#include <string>

#include "common/entry.h"
#include "cpu/kv_cache.h"
#include "cpu/packed.h"

namespace octavo::cpu {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw backend::Failure(OCTAVO_UNSUPPORTED, "the CPU back end " + reason);
}

void require_known(const char* what, int kind, int last) {
  if (kind < 0 || kind > last) refuse(std::string("lacks ") + what + " kind " + std::to_string(kind));
}

void require_multiple(const char* what, int count, int unit) {
  if (count > 0 && unit > 0 && count % unit == 0) return;
  refuse(std::string("needs ") + what + " that is a multiple of " + std::to_string(unit) + ", not " +
         std::to_string(count));
}

void check_cache(const OctavoProgram& program) {
  if (program.cache_packing != OCTAVO_PLAIN && program.cache_packing != OCTAVO_FP8) {
    refuse("lacks a cache with packing kind " + std::to_string(program.cache_packing));
  }
  require_multiple("a page size", program.limits.page_size, KvCache::kBlockSize);
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    if (group.head_dim <= KvCache::kMaxHeadDim) continue;
    refuse("needs a head size of at most " + std::to_string(KvCache::kMaxHeadDim) + ", not " +
           std::to_string(group.head_dim));
  }
}

void check_op(const OctavoOp& op) {
  require_known("op", op.kind, OCTAVO_OP_ADAPT);
  if (op.kind == OCTAVO_OP_NORM) require_known("norm", op.norm.kind, OCTAVO_NORM_LAYER);
  if (op.kind == OCTAVO_OP_ACTIVATION) require_known("activation", op.activation.kind, OCTAVO_GELU_QUICK);
  if (op.kind == OCTAVO_OP_EXPERTS && (op.experts.chosen < 1 || op.experts.chosen > op.experts.count)) {
    refuse("cannot choose " + std::to_string(op.experts.chosen) + " of " + std::to_string(op.experts.count) +
           " experts");
  }
  if (op.kind == OCTAVO_OP_DELTA_RULE) {
    require_multiple("a count of value heads", op.delta_rule.value_heads, op.delta_rule.key_heads);
  }
  if (op.kind == OCTAVO_OP_ADAPT && (op.adapt.part_count < 1 || op.adapt.part_count > OCTAVO_ADAPTED_PARTS)) {
    refuse("cannot adapt " + std::to_string(op.adapt.part_count) + " parts in one op");
  }
}

void check_format(const OctavoWeight& weight, unsigned packings) {
  const OctavoFormat& format = weight.format;
  require_known("packing", format.packing, OCTAVO_FP8);
  const bool is_integer = format.packing == OCTAVO_INT4 || format.packing == OCTAVO_INT8;
  if (format.input != OCTAVO_PLAIN && (format.input != OCTAVO_INT8 || !is_integer)) {
    refuse(std::string("rounds inputs only to INT8, for INT4 and INT8 weights, and so not for ") + weight.name);
  }
  if (format.packing == OCTAVO_PLAIN) return;
  if ((packings & 1U << format.packing) == 0) {
    constexpr const char* kNames[] = {"", "MXFP4", "INT4", "INT8", "FP8"};
    refuse(std::string("cannot take ") + kNames[format.packing] + " for " + weight.name);
  }
  require_multiple("a packed row's length", weight.columns, kRunSteps);
  for (const int group : {format.group, format.input_group}) {
    if (group == 0 || group == 32 || group == 64 || group == 128) continue;
    refuse("lacks groups of " + std::to_string(group) + " columns, for " + weight.name);
  }
}

void check_weights(const OctavoProgram& program) {
  std::vector<MatrixUse> uses(program.weight_count);
  for (MatrixUse use : matrix_uses(program)) {
    const MatrixUse& earlier = uses[use.weight];
    if (earlier.count != 0 && earlier.count != use.count) {
      refuse(std::string("cannot hold ") + program.weights[use.weight].name + " in two shapes");
    }
    if (earlier.count != 0) use.packings &= earlier.packings;
    uses[use.weight] = use;
  }
  for (int index = 0; index < program.weight_count; ++index) check_format(program.weights[index], uses[index].packings);
}

}  // namespace

std::vector<MatrixUse> matrix_uses(const OctavoProgram& program) {
  constexpr unsigned kOfLinears = 1U << OCTAVO_INT4 | 1U << OCTAVO_INT8 | 1U << OCTAVO_FP8;
  constexpr unsigned kOfExperts = kOfLinears | 1U << OCTAVO_MXFP4;
  std::vector<MatrixUse> uses;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind == OCTAVO_OP_EMBED) uses.push_back({op->embed.table, 1, 1U << OCTAVO_INT8});
    if (op->kind == OCTAVO_OP_ADD_POSITIONS) uses.push_back({op->add_positions.table, 1});
    if (op->kind == OCTAVO_OP_LINEAR) uses.push_back({op->linear.weight, 1, kOfLinears});
    if (op->kind == OCTAVO_OP_EXPERTS) {
      const int experts = op->experts.count + op->experts.shared;
      uses.push_back({op->experts.router, 1});
      uses.push_back({op->experts.up, 2 * experts, kOfExperts});
      uses.push_back({op->experts.down, experts, kOfExperts});
    }
  }
  return uses;
}

void require_support(const OctavoProgram& program) {
  check_cache(program);
  for (const OctavoOp* op : ops_of(program)) check_op(*op);
  for (const OctavoValue& value : std::span(program.values, program.value_count)) {
    if (value.dtype != OCTAVO_F32) refuse("needs all values in F32");
  }
  check_weights(program);
}

}  // namespace octavo::cpu
