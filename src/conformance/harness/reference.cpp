#include "conformance/harness/reference.h"

#include <numbers>

#include "base/error.h"
#include "conformance/harness/reference_experts.h"
#include "conformance/harness/reference_products.h"

namespace octavo::conformance {
namespace {

double activate(OctavoActivationKind kind, double x) {
  switch (kind) {
    case OCTAVO_SILU: return x / (1 + std::exp(-x));
    case OCTAVO_GELU: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case OCTAVO_GELU_TANH: return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case OCTAVO_RELU: return std::max(x, 0.0);
    case OCTAVO_GELU_QUICK: return x / (1 + std::exp(-1.702 * x));
  }
  throw Error("unknown activation");
}

// f may be rounded before it is gated.
Estimate activation(const OctavoActivation& op, const Estimate& in, OctavoDType dtype) {
  Estimate out(in.size() / (op.gated != 0 ? 2 : 1));
  for (size_t i = 0; i < out.size(); ++i) {
    const Number f = through([&](double x) { return activate(op.kind, x); }, in[i], in.value[i]);
    out.set(i, op.gated != 0 ? rounded(f, dtype) * in[out.size() + i] : f);
  }
  return out;
}

void append(Estimate& row, const Estimate& more) {
  row.value.insert(row.value.end(), more.value.begin(), more.value.end());
  row.variance.insert(row.variance.end(), more.variance.begin(), more.variance.end());
}

// Numbers may be rounded to `dtype` on their way into an FP8 cache, and again on their way out.
Estimate through_fp8(Estimate row, double scale, OctavoDType dtype) {
  for (size_t i = 0; i < row.size(); ++i) {
    const double slack = row.variance[i] > 0 ? roundoff(1, dtype) : 0;
    row.set(i, rounded(quantized(row[i], OCTAVO_FP8, scale, slack), dtype));
  }
  return row;
}

Estimate scaled(Estimate row, double scale) {
  for (size_t i = 0; scale != 1 && i < row.size(); ++i) row.set(i, row[i] * Number{scale});
  return row;
}

Estimate capped(Estimate row, double cap) {
  for (size_t i = 0; cap > 0 && i < row.size(); ++i)
    row.set(i, through([&](double x) { return cap * std::tanh(x / cap); }, row[i], cap));
  return row;
}

void rotate(Estimate& head, const Weight& frequencies, int position, double scale) {
  const int pairs = frequencies.columns;
  for (int i = 0; i < pairs; ++i) {
    const double angle = static_cast<float>(position) * frequencies.data[i];
    const double cosine = scale * std::cos(angle);
    const double sine = scale * std::sin(angle);
    const double a = head.value[i];
    const double b = head.value[i + pairs];
    const double a_variance = head.variance[i];
    const double b_variance = head.variance[i + pairs];
    const double arithmetic = arithmetic_variance(scale * (std::abs(a) + std::abs(b)));
    head.value[i] = a * cosine - b * sine;
    head.value[i + pairs] = b * cosine + a * sine;
    head.variance[i] = a_variance * square(cosine) + b_variance * square(sine) + arithmetic;
    head.variance[i + pairs] = b_variance * square(cosine) + a_variance * square(sine) + arithmetic;
  }
}

// One head's part of a row.
struct Head {
  const double* value;
  const double* variance;

  Head(const Estimate& row, size_t start) : value(&row.value[start]), variance(&row.variance[start]) {}
};

Estimate attention_scores(Head query, const std::vector<Head>& keys, size_t width, double scale) {
  Estimate scores(keys.size());
  const double summation = summation_variance(width, 1);
  for (size_t j = 0; j < keys.size(); ++j) {
    const Head key = keys[j];
    double sum = 0;
    double variance = 0;
#pragma omp simd reduction(+ : sum, variance)
    for (size_t i = 0; i < width; ++i) {
      sum += query.value[i] * key.value[i];
      variance += square(query.value[i]) * key.variance[i] + square(key.value[i]) * query.variance[i];
    }
    scores.value[j] = scale * sum;
    scores.variance[j] =
        square(scale) * (variance + summation * static_cast<double>(width)) + arithmetic_variance(scale * sum);
  }
  return scores;
}

// Each variance stays that of the score, and so becomes relative.
Estimate softmax(Estimate weights) {
  const double peak = *std::ranges::max_element(weights.value);
  double total = 0;
  for (double& weight : weights.value) total += weight = std::exp(weight - peak);
  for (double& weight : weights.value) weight /= total;
  return weights;
}

// The weights may be rounded to `dtype` for the product, and summed rounded or not.
void weighted_sum(const Estimate& weights, const std::vector<Head>& values, size_t width, OctavoDType dtype,
                  double* out, double* variance) {
  for (size_t j = 0; j < values.size(); ++j) {
#pragma omp simd
    for (size_t i = 0; i < width; ++i) out[i] += weights.value[j] * values[j].value[i];
  }
  const double rounding = rounding_variance(1, dtype) + summation_variance(values.size(), 1);
  for (size_t j = 0; j < values.size(); ++j) {
    const Head row = values[j];
    const double share = square(weights.value[j]);
    const double noise = weights.variance[j];
#pragma omp simd
    for (size_t i = 0; i < width; ++i) {
      variance[i] += share * (noise * square(row.value[i] - out[i]) + row.variance[i] +
                              rounding * (square(row.value[i]) + square(out[i])));
    }
  }
}

}  // namespace

const Estimate& Reference::stored(int value, int position) {
  Estimate& row = stored_[{value, position}];
  if (row.size() > 0) return row;
  row = compute(value, position);
  // One score's error moves a whole head, so later sums do not average it out: a row in a few
  // hundred has three deviations of it in every column.
  if (const OctavoOpKind kind = program_.writer(value).kind;
      kind == OCTAVO_OP_ATTENTION || kind == OCTAVO_OP_DELTA_RULE) {
    for (double& variance : row.variance) variance *= square(3);
  }
  return row = rounded(std::move(row), program_.values[value].dtype);
}

Estimate Reference::compute(int value, int position) {
  const OctavoOp& op = program_.writer(value);
  const size_t width = program_.values[value].width;
  const std::vector<Weight>& weights = program_.weights;
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return embed(op.embed, position);
    case OCTAVO_OP_ADD_POSITIONS:
      return add(stored(op.add_positions.in, position),
                 exact(weights[op.add_positions.table].row(position + op.add_positions.offset), width));
    case OCTAVO_OP_NORM: return norm(op.norm, value, position);
    case OCTAVO_OP_LINEAR: {
      const Estimate in = program_.as_input(stored(op.linear.in, position), op.linear.weight);
      return capped(linear(in, weights[op.linear.weight], program_.optional_row(op.linear.bias)), op.linear.softcap);
    }
    case OCTAVO_OP_ACTIVATION:
      return activation(op.activation, stored(op.activation.in, position), program_.value_dtype);
    case OCTAVO_OP_ROPE_STORE:
      return rotated_heads(op.rope_store, position, 0, op.rope_store.heads, op.rope_store.query_norm);
    case OCTAVO_OP_ATTENTION: return attention(op.attention, position);
    case OCTAVO_OP_SELECT: return stored(op.select.in, position);
    case OCTAVO_OP_GATE: return gate(op.gate, position);
    case OCTAVO_OP_GATHER: return gather(op.gather, position);
    case OCTAVO_OP_EXPERTS: return mix_experts(program_, op.experts, stored(op.experts.in, position));
    case OCTAVO_OP_DELTA_RULE: return delta_rule(op.delta_rule, position);
    case OCTAVO_OP_INPUT: return input(op.input, position);
    case OCTAVO_OP_MERGE: return merge(op.merge, position);
    case OCTAVO_OP_ADAPT: return adapt(op.adapt, position);
    case OCTAVO_OP_SUM:
    case OCTAVO_OP_JOIN:
    case OCTAVO_OP_SEND:
    case OCTAVO_OP_RECEIVE: break;
  }
  throw Error("a lone rank has no such op");
}

Estimate Reference::embed(const OctavoEmbed& op, int position) const {
  const Weight& table = program_.weights[op.table];
  const int index = tokens_[position] - op.first_token;
  if (index < 0 || index >= table.rows) return Estimate(table.columns);
  Estimate row = exact(table.row(index), table.columns);
  for (size_t i = 0; table.is_packed() && i < row.size(); ++i) row.variance[i] = arithmetic_variance(row.value[i]);
  return scaled(std::move(row), op.scale);
}

Estimate Reference::input(const OctavoInput& op, int position) {
  const Inset* inset = inset_at(insets_, position);
  if (inset == nullptr) return stored(op.in, position);
  const size_t width = program_.values[op.out].width;
  Estimate row = exact(&inset->values[(position - inset->first) * width], width);
  // Only numbers that fit the program's dtype may count as exact.
  for (size_t i = 0; i < width; ++i) row.set(i, rounded(row[i], OCTAVO_F32));
  return row;
}

Estimate Reference::merge(const OctavoMerge& op, int position) {
  const int first = position + 1 - op.count;
  Estimate row = stored(op.in, first);
  for (int next = first + 1; next <= position; ++next) {
    if (op.averages != 0) {
      row = add(std::move(row), stored(op.in, next));
    } else {
      append(row, stored(op.in, next));
    }
  }
  return op.averages != 0 ? scaled(std::move(row), 1.0 / op.count) : row;
}

Estimate Reference::adapt(const OctavoAdapt& op, int position) {
  Estimate row = stored(op.base, position);
  if (adapter_ == nullptr) return row;
  Estimate in = stored(op.in, position);
  if (program_.dtype != program_.value_dtype) in = rounded(std::move(in), program_.dtype);
  for (int part = 0, start = 0; part < op.part_count; start += op.widths[part++]) {
    const auto found = adapter_->find(op.first_site + part);
    if (found == adapter_->end()) continue;
    const auto& [scale, down, up] = found->second;
    const Estimate product = linear(rounded(linear(in, down, nullptr), program_.dtype), up, nullptr);
    for (int i = 0; i < op.widths[part]; ++i) row.set(start + i, row[start + i] + product[i] * Number{scale});
  }
  return row;
}

// The sigmoid may be rounded, and so may the product before the addend joins it.
Estimate Reference::gate(const OctavoGate& op, int position) {
  Estimate row = stored(op.in, position);
  const Estimate& gates = stored(op.gate, position);
  for (size_t i = 0; i < row.size(); ++i)
    row.set(i, row[i] * rounded(sigmoid(gates[gates.size() < row.size() ? 0 : i]), program_.value_dtype));
  return op.addend == OCTAVO_NONE ? row : add(rounded(row, program_.value_dtype), stored(op.addend, position));
}

Estimate Reference::gather(const OctavoGather& op, int position) {
  Estimate both = stored(op.in, position);
  if (op.more != OCTAVO_NONE) append(both, stored(op.more, position));
  return conformance::gather(both, program_.optional_row(op.order), program_.values[op.out].width);
}

Estimate Reference::norm(const OctavoNorm& op, int value, int position) {
  if (value == op.sum) return add(stored(op.in, position), stored(op.residual, position));
  return normalise(stored(op.sum == OCTAVO_NONE ? op.in : op.sum, position), op.kind == OCTAVO_NORM_LAYER, op.epsilon,
                   {program_.optional_row(op.weight), op.weight_offset, program_.optional_row(op.bias)},
                   program_.value_dtype);
}

Estimate Reference::rotated_heads(const OctavoRopeStore& op, int position, int first_head, int heads, int norm_weight) {
  const size_t width = program_.groups[op.cache.group].head_dim;
  Estimate out;
  for (int index = first_head; index < first_head + heads; ++index) {
    Estimate head = slice(stored(op.in, position), index * width, width);
    if (norm_weight != OCTAVO_NONE) {
      head = normalise(head, false, op.norm_epsilon, {program_.optional_row(norm_weight), op.norm_offset},
                       program_.value_dtype);
      head = rounded(head, program_.value_dtype);
    }
    if (op.frequencies != OCTAVO_NONE) rotate(head, program_.weights[op.frequencies], position, op.rope_scale);
    append(out, head);
  }
  return out;
}

const Reference::Cached& Reference::cached(const OctavoRopeStore& op, int position) {
  Cached& entry = cached_[{op.out, position}];
  if (entry.keys.size() > 0) return entry;
  const OctavoCacheGroup& group = program_.groups[op.cache.group];
  const size_t first_value = static_cast<size_t>(op.heads + group.kv_heads) * group.head_dim;
  entry.keys = rotated_heads(op, position, op.heads, group.kv_heads, op.key_norm);
  entry.values = slice(stored(op.in, position), first_value, entry.keys.size());
  if (program_.cache_packing == OCTAVO_FP8) {
    entry.keys = through_fp8(entry.keys, op.cache.key_scale, program_.dtype);
    entry.values = through_fp8(entry.values, op.cache.value_scale, program_.dtype);
  } else {
    entry.keys = rounded(entry.keys, program_.dtype);
    if (program_.dtype != program_.value_dtype) entry.values = rounded(entry.values, program_.dtype);
  }
  return entry;
}

Estimate Reference::attention(const OctavoAttention& op, int position) {
  const OctavoCacheGroup& group = program_.groups[op.cache.group];
  const size_t width = group.head_dim;
  Estimate queries = stored(op.in, position);
  // They are scaled first, so even exact ones are rounded.
  for (size_t i = 0; program_.input_dtype != program_.value_dtype && i < queries.size(); ++i) {
    queries.set(i, rounded(queries[i], program_.input_dtype));
  }
  std::vector<const Cached*> past;
  const int first = group.window > 0 ? std::max(position + 1 - group.window, 0) : 0;
  const Inset* inset = inset_at(insets_, position);
  const int end = inset != nullptr && inset->is_mutual ? inset->end() : position + 1;
  for (int j = first; j < end; ++j) past.push_back(&cached(program_.writer(op.in).rope_store, j));

  const Estimate zeros(width);
  Estimate out(queries.size());
  for (int head = 0; head < op.heads; ++head) {
    const size_t start = head / (op.heads / group.kv_heads) * width;
    std::vector<Head> keys;
    std::vector<Head> values;
    for (int key = first; const Cached* entry : past) {
      if (op.patterns != nullptr && !program_.sees(head, position, key++)) continue;
      keys.emplace_back(entry->keys, start);
      values.emplace_back(entry->values, start);
    }
    Estimate scores = capped(attention_scores(Head(queries, head * width), keys, width, op.scale), op.softcap);
    if (const float* sinks = program_.optional_row(op.sinks)) {
      scores.value.push_back(sinks[head]);
      scores.variance.push_back(arithmetic_variance(sinks[head]));
      values.emplace_back(zeros, 0);
    }
    weighted_sum(softmax(std::move(scores)), values, width, program_.input_dtype, &out.value[head * width],
                 &out.variance[head * width]);
  }
  return out;
}

Estimate Reference::delta_rule(const OctavoDeltaRule& op, int position) {
  DeltaReference& delta = deltas_.try_emplace(op.out, program_, op).first->second;
  while (delta.length() <= position) delta.append(stored(op.in, delta.length()));
  return delta.output(position);
}

}  // namespace octavo::conformance
