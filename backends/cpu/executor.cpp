#include "cpu/executor.h"

#include <algorithm>
#include <cmath>

#include "cpu/gather.h"
#include "cpu/program.h"

namespace octavo::cpu {
namespace {

size_t turns_bytes(const OctavoProgram& program) {
  size_t head_dim = 0;
  for (int group = 0; group < program.cache_group_count; ++group) {
    head_dim = std::max<size_t>(head_dim, program.cache_groups[group].head_dim);
  }
  return program.limits.tokens * head_dim * sizeof(float);
}

size_t rounded_bytes(const OctavoProgram& program) {
  size_t row_bytes = 0;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_LINEAR) continue;
    row_bytes = std::max(row_bytes, rounded_row_bytes(program.weights[op->linear.weight]));
  }
  return program.limits.tokens * row_bytes;
}

}  // namespace

Executor::Executor(Device& device, const Pages& pages, const OctavoProgram& program)
    : device_(device),
      kernels_(device.kernels()),
      cache_(program, pages),
      values_(program.values, program.values + program.value_count),
      arena_(program.arena_bytes, "the activations"),
      rounded_(rounded_bytes(program), "the rounded inputs"),
      weights_(program, device.pool()),
      adapters_(device, program),
      attention_(device, cache_, program),
      sparse_attention_(device, cache_, program),
      experts_(device, weights_, program),
      delta_rule_(device, weights_, pages, program),
      transfers_(device, program.peers),
      turns_(turns_bytes(program), "the rotations") {
  for (const OctavoOp* op : ops_of(program)) ops_.push_back(*op);
  for (OctavoOp& op : ops_) {
    if (op.kind != OCTAVO_OP_ATTENTION || op.attention.patterns == nullptr) continue;
    op.attention.patterns =
        patterns_.emplace_back(op.attention.patterns, op.attention.patterns + op.attention.heads).data();
  }
}

size_t Executor::workspace_bytes(const OctavoProgram& program, int threads) {
  return program.arena_bytes + Adapters::workspace_bytes(program, threads) +
         Attention::workspace_bytes(program, threads) + SparseAttention::workspace_bytes(program, threads) +
         Experts::workspace_bytes(program) + DeltaRule::workspace_bytes(program, threads) + turns_bytes(program) +
         rounded_bytes(program);
}

void Executor::run(const Batch& batch) {
  turns_key_.reset();
  adapters_.sort_rows(batch);
  for (size_t index = 0; index < ops_.size(); ++index) {
    const OctavoOp& op = ops_[index];
    switch (op.kind) {
      case OCTAVO_OP_EMBED: run(op.embed, batch); break;
      case OCTAVO_OP_ADD_POSITIONS: run(op.add_positions, batch); break;
      case OCTAVO_OP_NORM: run(op.norm, reader_of(index), batch); break;
      case OCTAVO_OP_LINEAR: run(op.linear, index > 0 && reader_of(index - 1) != nullptr, batch); break;
      case OCTAVO_OP_ACTIVATION: run(op.activation, reader_of(index), batch); break;
      case OCTAVO_OP_ROPE_STORE: run(op.rope_store, batch); break;
      case OCTAVO_OP_ATTENTION: run(op.attention, batch); break;
      case OCTAVO_OP_SELECT: run(op.select, batch); break;
      case OCTAVO_OP_GATE: run(op.gate, batch); break;
      case OCTAVO_OP_EXPERTS: run(op.experts, batch); break;
      case OCTAVO_OP_DELTA_RULE: run(op.delta_rule, batch); break;
      case OCTAVO_OP_GATHER: run(op.gather, batch); break;
      case OCTAVO_OP_SUM: transfers_.sum(whole(op.transfer.in, batch), row(op.transfer.out, 0)); break;
      case OCTAVO_OP_JOIN:
        transfers_.join(whole(op.transfer.in, batch), width(op.transfer.in), row(op.transfer.out, 0),
                        width(op.transfer.out));
        break;
      case OCTAVO_OP_SEND: transfers_.send(whole(op.transfer.in, batch)); break;
      case OCTAVO_OP_RECEIVE: transfers_.receive(whole(op.transfer.out, batch)); break;
      case OCTAVO_OP_INPUT: run(op.input, batch); break;
      case OCTAVO_OP_MERGE: run(op.merge, batch); break;
      case OCTAVO_OP_ADAPT: run(op.adapt); break;
    }
  }
}

int Executor::row_count(int value, const Batch& batch) const {
  return static_cast<int>(values_[value].rows == OCTAVO_ROWS_TOKENS ? batch.rows.size() : batch.outputs.size());
}

template <typename Body>
void Executor::for_rows(int value, const Batch& batch, const Body& body) {
  device_.pool().for_rows(row_count(value, batch), width(value), body);
}

template <typename Body>
void Executor::write_rows(int value, const OctavoLinear* reader, const Batch& batch, const Body& body) {
  if (reader == nullptr) return for_rows(value, batch, body);
  const Linear linear = linear_of(*reader, batch);
  for_rows(value, batch, [&](int i) {
    body(i);
    round_row(kernels_, linear, i);
  });
}

const OctavoLinear* Executor::reader_of(size_t index) const {
  if (index + 1 == ops_.size() || ops_[index + 1].kind != OCTAVO_OP_LINEAR) return nullptr;
  const OctavoOp& op = ops_[index];
  const OctavoLinear& next = ops_[index + 1].linear;
  const bool feeds = (op.kind == OCTAVO_OP_NORM && op.norm.out == next.in) ||
                     (op.kind == OCTAVO_OP_ACTIVATION && op.activation.out == next.in);
  return feeds ? &next : nullptr;
}

Linear Executor::linear_of(const OctavoLinear& op, const Batch& batch) const {
  return {.in = row(op.in, 0),
          .rows = row_count(op.out, batch),
          .weight = weights_.matrix(op.weight),
          .bias = weights_.vector(op.bias),
          .out = row(op.out, 0),
          .rounded = rounded_.data()};
}

void Executor::run(const OctavoEmbed& op, const Batch& batch) {
  for_rows(op.out, batch, [&](int i) {
    const int index = batch.rows[i].token - op.first_token;
    if (index < 0 || index >= weights_.rows(op.table)) {
      std::fill_n(row(op.out, i), width(op.out), 0.0F);
      return;
    }
    weights_.matrix(op.table).read_row(index, row(op.out, i));
    kernels_.scale_by(row(op.out, i), op.scale, width(op.out), row(op.out, i));
  });
}

void Executor::run(const OctavoInput& op, const Batch& batch) {
  for_rows(op.out, batch, [&](int i) {
    const float* const inset = batch.rows[i].inset;
    std::copy_n(inset ? inset : row(op.in, i), width(op.out), row(op.out, i));
  });
}

void Executor::run(const OctavoAddPositions& op, const Batch& batch) {
  for_rows(op.out, batch, [&](int i) {
    weights_.matrix(op.table).read_row(batch.rows[i].position + op.offset, row(op.out, i));
    kernels_.blend(row(op.in, i), 1, row(op.out, i), 1, width(op.out), row(op.out, i));
  });
}

void Executor::run(const OctavoNorm& op, const OctavoLinear* reader, const Batch& batch) {
  const Normalisation how = {op.kind, op.epsilon, weights_.vector(op.weight), op.weight_offset,
                             weights_.vector(op.bias)};
  const bool adds = op.residual != OCTAVO_NONE;
  write_rows(op.out, reader, batch, [&](int i) {
    if (adds) kernels_.blend(row(op.in, i), 1, row(op.residual, i), 1, width(op.out), row(op.sum, i));
    kernels_.normalise(row(adds ? op.sum : op.in, i), width(op.out), how, row(op.out, i));
  });
}

void Executor::run(const OctavoLinear& op, bool is_rounded, const Batch& batch) {
  (is_rounded ? multiply_all : run_linear)(device_, linear_of(op, batch));
  if (op.softcap > 0)
    for_rows(op.out, batch, [&](int i) { kernels_.soft_cap(row(op.out, i), width(op.out), op.softcap); });
}

void Executor::run(const OctavoAdapt& op) {
  adapters_.run(op,
                {values_[op.out].rows, row(op.in, 0), width(op.in), row(op.base, 0), row(op.out, 0), width(op.out)});
}

void Executor::run(const OctavoActivation& op, const OctavoLinear* reader, const Batch& batch) {
  write_rows(op.out, reader, batch, [&](int i) {
    const float* in = row(op.in, i);
    kernels_.activate(op.kind, in, op.gated ? in + width(op.out) : nullptr, width(op.out), row(op.out, i));
  });
}

void Executor::compute_turns(const OctavoRopeStore& op, const Batch& batch) {
  const std::pair key(op.frequencies, op.rope_scale);
  if (op.frequencies == OCTAVO_NONE || turns_key_ == key) return;
  turns_key_ = key;
  const float* frequencies = weights_.vector(op.frequencies);
  const size_t pairs = weights_.columns(op.frequencies);
  for_rows(op.in, batch, [&](int i) {
    float* const turns = turns_.data<float>() + 2 * pairs * i;
    for (size_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(batch.rows[i].position) * frequencies[pair];
      turns[pair] = std::cos(angle) * op.rope_scale;
      turns[pairs + pair] = std::sin(angle) * op.rope_scale;
    }
  });
}

void Executor::prepare_head(const OctavoRopeStore& op, int norm, int row_index, const float* in, float* out) const {
  const int head_dim = cache_.shape(op.cache).head_dim;
  if (norm == OCTAVO_NONE) {
    std::copy_n(in, head_dim, out);
  } else {
    kernels_.normalise(in, head_dim, {OCTAVO_NORM_RMS, op.norm_epsilon, weights_.vector(norm), op.norm_offset}, out);
  }
  if (op.frequencies == OCTAVO_NONE) return;
  const size_t pairs = weights_.columns(op.frequencies);
  const float* const turns = turns_.data<float>() + 2 * pairs * row_index;
  kernels_.rotate(out, turns, turns + pairs, pairs);
}

void Executor::run(const OctavoRopeStore& op, const Batch& batch) {
  compute_turns(op, batch);
  const int kv_heads = cache_.shape(op.cache).kv_heads, head_dim = cache_.shape(op.cache).head_dim;
  for_rows(op.in, batch, [&](int i) {
    const float* in = row(op.in, i);
    for (int head = 0; head < op.heads; ++head, in += head_dim) {
      prepare_head(op, op.query_norm, i, in, row(op.out, i) + head * head_dim);
    }
    for (int head = 0; head < kv_heads; ++head, in += head_dim) {
      float key[KvCache::kMaxHeadDim];
      prepare_head(op, op.key_norm, i, in, key);
      cache_.store(kernels_, batch.rows[i], op.cache, head, key, in + kv_heads * head_dim);
    }
  });
}

void Executor::run(const OctavoAttention& op, const Batch& batch) {
  attention_.run(op, batch, weights_.vector(op.sinks), row(op.in, 0), row(op.out, 0));
  if (op.patterns != nullptr)
    sparse_attention_.run(op, batch, weights_.vector(op.sinks), row(op.in, 0), row(op.out, 0));
}

void Executor::run(const OctavoSelect& op, const Batch& batch) {
  for_rows(op.out, batch, [&](int i) { std::copy_n(row(op.in, batch.outputs[i]), width(op.out), row(op.out, i)); });
}

void Executor::run(const OctavoMerge& op, const Batch& batch) {
  const int count = width(op.out);
  for_rows(op.out, batch, [&](size_t i) {
    float* const out = row(op.out, i);
    std::copy_n(row(op.in, i * op.count), count, out);  // Side by side, that is all of them.
    if (!op.averages) return;
    for (int next = 1; next < op.count; ++next) kernels_.blend(out, 1, row(op.in, i * op.count + next), 1, count, out);
    kernels_.scale_by(out, 1 / static_cast<float>(op.count), count, out);
  });
}

void Executor::run(const OctavoGate& op, const Batch& batch) {
  const int count = width(op.out);
  for_rows(op.out, batch, [&](int i) {
    float* const out = row(op.out, i);
    if (width(op.gate) < count) {
      kernels_.scale_by(row(op.in, i), 1 / (1 + std::exp(-*row(op.gate, i))), count, out);
    } else {
      kernels_.sigmoid_gate(row(op.in, i), row(op.gate, i), count, out);
    }
    if (op.addend != OCTAVO_NONE) kernels_.blend(out, 1, row(op.addend, i), 1, count, out);
  });
}

void Executor::run(const OctavoGather& op, const Batch& batch) {
  for_rows(op.out, batch, [&](int i) {
    const float* const more = row(op.more == OCTAVO_NONE ? op.in : op.more, i);
    gather(weights_.vector(op.order), {row(op.in, i), row(op.in, i + 1)}, more, {row(op.out, i), row(op.out, i + 1)});
  });
}

void Executor::run(const OctavoExperts& op, const Batch& batch) {
  experts_.run(op, row(op.in, 0), row_count(op.out, batch), row(op.out, 0));
}

void Executor::run(const OctavoDeltaRule& op, const Batch& batch) {
  delta_rule_.run(op, batch, row(op.in, 0), width(op.in), row(op.out, 0));
}

}  // namespace octavo::cpu
