#include "ascend/forward.h"

#include <algorithm>
#include <stdexcept>

#include "ascend/supported.h"
#include "common/entry.h"

namespace octavo::ascend {
namespace {

constexpr int8_t kKeepDtype = 0;  // A product's cubeMathType.

// A value of the op that has the rows that it works on.
int subject_of(const OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return op.embed.out;
    case OCTAVO_OP_ADD_POSITIONS: return op.add_positions.out;
    case OCTAVO_OP_NORM: return op.norm.out;
    case OCTAVO_OP_LINEAR: return op.linear.out;
    case OCTAVO_OP_ACTIVATION: return op.activation.out;
    case OCTAVO_OP_ROPE_STORE: return op.rope_store.in;
    case OCTAVO_OP_ATTENTION: return op.attention.out;
    case OCTAVO_OP_SELECT: return op.select.out;
    case OCTAVO_OP_GATHER: return op.gather.out;
    case OCTAVO_OP_RECEIVE: return op.transfer.out;
    default: return op.transfer.in;
  }
}

// A bound on the scratch space of an op, in bytes for each of its rows.
size_t scratch_per_row(const OctavoOp& op, const OctavoProgram& program) {
  const auto width_of = [&](int value) -> size_t { return value == OCTAVO_NONE ? 0 : program.values[value].width; };
  const size_t width = width_of(subject_of(op)), ranks = program.peers == nullptr ? 1 : program.peers->ranks;
  constexpr size_t kNarrow = 2, kWide = sizeof(float);
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return kWide * width;
    case OCTAVO_OP_NORM: return kWide * (1 + (op.norm.bias == OCTAVO_NONE ? 0 : 2 * width));
    case OCTAVO_OP_ROPE_STORE: return (kNarrow + 2 * kWide + 1) * width;
    case OCTAVO_OP_GATHER: return kNarrow * (1 + width_of(op.gather.in) + width_of(op.gather.more));
    case OCTAVO_OP_SUM: return (kNarrow * ranks + kWide) * width;
    case OCTAVO_OP_JOIN: return kWide * ranks * width;
    default: return 0;
  }
}

size_t scratch_bytes(const OctavoProgram& program) {
  constexpr size_t kMostTensors = 8;
  size_t most = 0;
  for (const OctavoOp* op : ops_of(program)) {
    const bool has_tokens = program.values[subject_of(*op)].rows == OCTAVO_ROWS_TOKENS;
    most =
        std::max(most, scratch_per_row(*op, program) * (has_tokens ? program.limits.tokens : program.limits.outputs));
  }
  return most + kMostTensors * padded(1);
}

size_t staging_bytes(const OctavoProgram& program) {
  const size_t lookups = std::ranges::count_if(ops_of(program), [](const OctavoOp* op) {
    return op->kind == OCTAVO_OP_EMBED || op->kind == OCTAVO_OP_ADD_POSITIONS || op->kind == OCTAVO_OP_SELECT;
  });
  return lookups * padded(sizeof(int32_t) * program.limits.tokens) + Attention::staging_bytes(program);
}

}  // namespace

Forward::Forward(const Device& device, Stream& stream, const Cache& cache, const OctavoProgram& program)
    : cann_(device.cann()),
      stream_(stream),
      values_(program.values, program.values + program.value_count),
      weights_(device, program),
      arena_(Memory::on_device(cann_, program.arena_bytes)),
      staging_(cann_, stream, staging_bytes(program)),
      scratch_(cann_, scratch_bytes(program)),
      resources_{cann_, stream, weights_, staging_, scratch_},
      attention_(resources_, cache, program),
      transfers_(resources_, program.peers) {
  for (const OctavoOp* op : ops_of(program)) ops_.push_back(backend::taken(op));
}

size_t Forward::workspace_bytes(const OctavoProgram& program) {
  return program.arena_bytes + staging_bytes(program) + scratch_bytes(program) +
         Attention::kMaskSize * Attention::kMaskSize;
}

Tensor Forward::rows_of(int value, int64_t count) const {
  const OctavoValue& found = values_[value];
  return Tensor::dense(arena_.data() + found.offset, to_cann(found.dtype), {count, found.width});
}

Tensor Forward::at(int value) const {
  return rows_of(value, std::ssize(values_[value].rows == OCTAVO_ROWS_TOKENS ? batch_->tokens : batch_->outputs));
}

void Forward::run(const Batch& batch) {
  batch_ = &batch;
  staging_.clear();
  attention_.begin(batch);
  for (const OctavoOp& op : ops_) {
    scratch_.clear();
    if (at(subject_of(op)).shape[0] > 0) run(op);
  }
}

void Forward::run(const OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return embed(op.embed);
    case OCTAVO_OP_ADD_POSITIONS: return add_positions(op.add_positions);
    case OCTAVO_OP_NORM: return norm(op.norm);
    case OCTAVO_OP_LINEAR: return linear(op.linear);
    case OCTAVO_OP_ACTIVATION: return activation(op.activation);
    case OCTAVO_OP_ROPE_STORE: return attention_.store(op.rope_store, at(op.rope_store.in), at(op.rope_store.out));
    case OCTAVO_OP_ATTENTION: return attention_.attend(op.attention, at(op.attention.in), at(op.attention.out));
    case OCTAVO_OP_SELECT: return pick_rows(at(op.select.in), batch_->outputs, at(op.select.out));
    case OCTAVO_OP_GATHER: return gather(op.gather);
    case OCTAVO_OP_SUM: return transfers_.sum(at(op.transfer.in), at(op.transfer.out));
    case OCTAVO_OP_JOIN: return transfers_.join(at(op.transfer.in), at(op.transfer.out));
    case OCTAVO_OP_SEND: return transfers_.send(at(op.transfer.in));
    case OCTAVO_OP_RECEIVE: return transfers_.receive(at(op.transfer.out));
    default: throw std::logic_error("an op that should have been refused was run");
  }
}

void Forward::pick_rows(const Tensor& from, std::span<const int32_t> rows, const Tensor& out) {
  stream_.launch(cann_.aclnnIndexSelect, from, 0, staging_.put(rows), out);
}

void Forward::embed(const OctavoEmbed& op) {
  const Tensor &table = weights_.table(op.table), out = at(op.out);
  const auto zeros = static_cast<int32_t>(table.shape[0] - 1);
  std::vector<int32_t> rows = batch_->tokens;
  for (int32_t& row : rows) row = row < op.first_token ? zeros : std::min(row - op.first_token, zeros);
  pick_rows(table, rows, out);
  if (op.scale == 1) return;
  // In F32, or the scale itself might be rounded.
  const Tensor wide = scratch_.take(ACL_FLOAT, out.shape);
  stream_.copy(wide, out);
  stream_.launch(cann_.aclnnMuls, wide, Scalar{op.scale}, wide);
  stream_.copy(out, wide);
}

void Forward::add_positions(const OctavoAddPositions& op) {
  std::vector<int32_t> rows = batch_->positions;
  for (int32_t& row : rows) row += op.offset;
  pick_rows(weights_.table(op.table), rows, at(op.out));
  stream_.add(at(op.out), at(op.in), at(op.out));
}

void Forward::norm(const OctavoNorm& op) {
  if (op.sum != OCTAVO_NONE) stream_.add(at(op.in), at(op.residual), at(op.sum));
  const Tensor in = at(op.sum != OCTAVO_NONE ? op.sum : op.in), out = at(op.out);
  const Tensor& weight = weights_.vector(op.weight, op.weight_offset);
  const auto bias = op.bias == OCTAVO_NONE ? std::nullopt : std::optional(weights_.vector(op.bias));
  if (op.kind == OCTAVO_NORM_LAYER) {
    stream_.launch(cann_.aclnnLayerNorm, in, weight.shape, weight, bias, op.epsilon, out, nullptr, nullptr);
  } else if (!bias) {
    resources_.rms_norm(in, weight, op.epsilon, out);
  } else {  // In F32, so that it is rounded only once.
    const Tensor wide = scratch_.take(ACL_FLOAT, in.shape), normed = scratch_.take(ACL_FLOAT, in.shape);
    stream_.copy(wide, in);
    resources_.rms_norm(wide, weight, op.epsilon, normed);
    stream_.add(normed, *bias, out);
  }
}

void Forward::linear(const OctavoLinear& op) {
  const Tensor in = at(op.in), out = at(op.out);
  const Packed* const packed = weights_.packed(op.weight);
  const std::optional<Tensor> bias = weights_.bias(op.bias, packed != nullptr);
  if (packed != nullptr) {
    stream_.launch(cann_.aclnnWeightQuantBatchMatmulV2, in, packed->numbers, packed->scales, packed->offsets,
                   /* the output's quantization */ nullptr, nullptr, bias, packed->group, out);
    return;
  }
  const Tensor weight = weights_.matrix(op.weight).transposed();
  if (bias && out.dtype == in.dtype) {
    stream_.launch(cann_.aclnnAddmm, *bias, in, weight, Scalar{1}, Scalar{1}, out, kKeepDtype);
  } else {
    stream_.launch(cann_.aclnnMatmul, in, weight, out, kKeepDtype);
    if (bias) stream_.add(out, *bias, out);
  }
  if (op.softcap == 0) return;
  stream_.launch(cann_.aclnnMuls, out, Scalar{1 / op.softcap}, out);
  stream_.launch(cann_.aclnnTanh, out, out);
  stream_.launch(cann_.aclnnMuls, out, Scalar{op.softcap}, out);
}

void Forward::activation(const OctavoActivation& op) {
  const Tensor in = at(op.in), out = at(op.out);
  if (op.gated == 0) return activate(op.kind, in, out);
  if (op.kind == OCTAVO_SILU) return stream_.launch(cann_.aclnnSwiGlu, in, 1, out);
  const int64_t width = out.shape[1];
  activate(op.kind, in.slice(1, 0, width), out);
  stream_.launch(cann_.aclnnMul, out, in.slice(1, width, width), out);
}

void Forward::activate(OctavoActivationKind kind, const Tensor& in, const Tensor& out) {
  if (kind == OCTAVO_SILU) return stream_.launch(cann_.aclnnSilu, in, out);
  if (kind == OCTAVO_RELU) return stream_.launch(cann_.aclnnRelu, in, out);
  stream_.launch(cann_.aclnnGeluV2, in, kind == OCTAVO_GELU_TANH ? 1 : 0, out);
}

// From a column of zeros, and then the inputs side by side.
void Forward::gather(const OctavoGather& op) {
  const Tensor in = at(op.in);
  const int64_t first = in.shape[1], second = op.more == OCTAVO_NONE ? 0 : values_[op.more].width;
  const Tensor all = scratch_.take(in.dtype, {in.shape[0], 1 + first + second});
  stream_.zero(all.data(), all.bytes());
  stream_.copy(all.slice(1, 1, first), in);
  if (second > 0) stream_.copy(all.slice(1, 1 + first, second), at(op.more));
  stream_.launch(cann_.aclnnIndexSelect, all, 1, weights_.order(op.order), at(op.out));
}

}  // namespace octavo::ascend
