#include "ascend/supported.h"

#include <string>

#include "ascend/device.h"
#include "common/entry.h"

namespace octavo::ascend {
namespace {

using std::to_string;

[[noreturn]] void refuse(const std::string& reason) {
  throw backend::Failure(OCTAVO_UNSUPPORTED, "the Ascend back end " + reason);
}

void require_at_most(const std::string& what, int64_t count, int most) {
  if (count > most) refuse("takes at most " + to_string(most) + " " + what + ", not " + to_string(count));
}

void check_cache(const OctavoProgram& program) {
  if (program.cache_packing != OCTAVO_PLAIN) refuse("lacks an FP8 cache");
  if (const int size = program.limits.page_size; size <= 0 || size % kBlockSize != 0) {
    refuse("needs a page size that is a multiple of " + to_string(kBlockSize) + ", not " + to_string(size));
  }
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    if (group.window > 0 && group.window < program.limits.positions) {
      refuse("lacks sliding windows, and so takes at most " + to_string(group.window) + " positions here");
    }
    if (group.head_dim % 16 != 0) refuse("needs heads a multiple of 16 wide, not " + to_string(group.head_dim));
    require_at_most("columns in a head", group.head_dim, 256);
    require_at_most("columns of keys", int64_t{group.kv_heads} * group.head_dim, 65535);
  }
}

void check_attention(const OctavoAttention& op, const OctavoCacheGroup& group) {
  if (op.softcap > 0) refuse("lacks attention with a softcap");
  if (op.sinks != OCTAVO_NONE) refuse("lacks attention with sinks");
  if (op.patterns != nullptr) refuse("lacks sparse attention");
  require_at_most("heads", op.heads, 256);
  require_at_most("heads for each KV head", op.heads / group.kv_heads, 64);
}

void require_plain(const OctavoWeight& weight, const char* role) {
  if (weight.format.packing != OCTAVO_PLAIN) refuse(std::string("lacks a quantized ") + role + ", for " + weight.name);
}

void check_linear(const OctavoWeight& weight, bool writes_logits) {
  const OctavoFormat& format = weight.format;
  if (format.packing == OCTAVO_PLAIN) return;
  if (format.packing != OCTAVO_INT4 && format.packing != OCTAVO_INT8) {
    refuse(std::string("lacks quantized weights other than INT4 and INT8, for ") + weight.name);
  }
  if (format.input != OCTAVO_PLAIN) refuse(std::string("rounds no inputs, and so not those of ") + weight.name);
  if (writes_logits) require_plain(weight, "head");  // The operator has no F32 output.
  require_at_most(std::string("rows or columns in the quantized ") + weight.name, std::max(weight.rows, weight.columns),
                  65535);
}

void check_op(const OctavoOp& op, const OctavoProgram& program) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return require_plain(program.weights[op.embed.table], "embedding");
    case OCTAVO_OP_LINEAR:
      return check_linear(program.weights[op.linear.weight], program.values[op.linear.out].dtype == OCTAVO_F32);
    case OCTAVO_OP_NORM:
      if (op.norm.kind > OCTAVO_NORM_LAYER) refuse("lacks norm kind " + to_string(op.norm.kind));
      return;
    case OCTAVO_OP_ACTIVATION:
      if (op.activation.kind > OCTAVO_RELU) refuse("lacks activation kind " + to_string(op.activation.kind));
      return;
    case OCTAVO_OP_ATTENTION: return check_attention(op.attention, program.cache_groups[op.attention.cache.group]);
    case OCTAVO_OP_ADD_POSITIONS:
    case OCTAVO_OP_ROPE_STORE:
    case OCTAVO_OP_SELECT:
    case OCTAVO_OP_GATHER:
    case OCTAVO_OP_SUM:
    case OCTAVO_OP_JOIN:
    case OCTAVO_OP_SEND:
    case OCTAVO_OP_RECEIVE: return;
    case OCTAVO_OP_GATE: refuse("lacks sigmoid gates");
    case OCTAVO_OP_EXPERTS: refuse("lacks mixtures of experts");
    case OCTAVO_OP_DELTA_RULE: refuse("lacks recurrent layers");
    default: refuse("lacks op kind " + to_string(op.kind));
  }
}

}  // namespace

void require_support(const OctavoProgram& program) {
  if (program.dtype == OCTAVO_F32) refuse("lacks float32");
  for (const OctavoOp* op : ops_of(program)) check_op(*op, program);
  check_cache(program);
  // Last, so that BF16 is sure to do.
  for (const OctavoOp* op : ops_of(program)) {
    if (program.dtype == OCTAVO_F16 && op->kind == OCTAVO_OP_ATTENTION &&
        op->attention.heads == program.cache_groups[op->attention.cache.group].kv_heads) {
      throw backend::Failure(OCTAVO_NEEDS_BF16, "CANN's paged attention takes float16 only where heads share KV heads");
    }
  }
}

}  // namespace octavo::ascend
