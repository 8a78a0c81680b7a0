#include "conformance/harness/reference.h"

#include <numbers>

#include "base/error.h"

namespace octavo::conformance {
namespace {

double square(double x) { return x * x; }

double rounding_variance(double value, OctavoDType dtype) { return square(roundoff(value, dtype)) / 3; }

// Of a short chain of F32 arithmetic, library functions included, on numbers of this size.
double arithmetic_variance(double size) { return square(4 * kF32Roundoff * size); }

// Of an F32 sum, given its terms' squares. Tensor cores truncate, so it grows as a bias would.
double summation_variance(size_t terms, double squares) {
  return square((4 + static_cast<double>(terms) / 32) * kF32Roundoff) * squares;
}

Estimate rounded(Estimate row, OctavoDType dtype) {
  for (size_t i = 0; i < row.size(); ++i) {
    // What is exact came from a weight, and fits.
    if (row.variance[i] > 0) row.variance[i] += rounding_variance(row.value[i], dtype);
  }
  return row;
}

Estimate exact(const float* numbers, size_t width) {
  Estimate row(width);
  std::copy_n(numbers, width, row.value.begin());
  return row;
}

Estimate slice(const Estimate& row, size_t first, size_t count) {
  Estimate part(count);
  std::copy_n(&row.value[first], count, part.value.begin());
  std::copy_n(&row.variance[first], count, part.variance.begin());
  return part;
}

Estimate add(Estimate a, const Estimate& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    a.value[i] += b.value[i];
    a.variance[i] += b.variance[i] + rounding_variance(a.value[i], OCTAVO_F32);
  }
  return a;
}

// The normalised number may be rounded before it is weighted, as transformers does.
Estimate normalise(Estimate row, bool centre, double epsilon, const float* weight, const float* bias,
                   OctavoDType dtype) {
  const auto width = static_cast<double>(row.size());
  double mean = 0;
  double mean_variance = 0;
  for (size_t i = 0; centre && i < row.size(); ++i) {
    mean += row.value[i] / width;
    mean_variance += row.variance[i] / square(width) + arithmetic_variance(row.value[i]) / width;
  }
  double power = epsilon;
  double power_variance = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    power += square(row.value[i] - mean) / width;
    power_variance += square(2 * (row.value[i] - mean) / width) * row.variance[i];
  }
  for (size_t i = 0; i < row.size(); ++i) {
    const double unit = (row.value[i] - mean) / std::sqrt(power);
    const double variance = (row.variance[i] + mean_variance) / power + square(unit / (2 * power)) * power_variance +
                            arithmetic_variance(unit) + rounding_variance(unit, dtype);
    row.value[i] = unit * weight[i] + (bias != nullptr ? bias[i] : 0);
    row.variance[i] = variance * square(weight[i]);
  }
  return row;
}

Estimate linear(const Estimate& in, const Weight& weight, const float* bias) {
  const size_t depth = in.size();
  std::vector<double> spread(depth);
  for (size_t k = 0; k < depth; ++k) spread[k] = in.variance[k] + summation_variance(depth, square(in.value[k]));
  Estimate out(weight.rows);
  for (int n = 0; n < weight.rows; ++n) {
    const float* row = weight.row(n);
    double sum = bias != nullptr ? bias[n] : 0;
    double variance = summation_variance(depth, square(sum));
#pragma omp simd reduction(+ : sum, variance)
    for (size_t k = 0; k < depth; ++k) {
      sum += row[k] * in.value[k];
      variance += square(row[k]) * spread[k];
    }
    out.value[n] = sum;
    out.variance[n] = variance + summation_variance(depth, square(sum));  // The terms may share a sign.
  }
  return out;
}

double activate(OctavoActivationKind kind, double x) {
  switch (kind) {
    case OCTAVO_SILU: return x / (1 + std::exp(-x));
    case OCTAVO_GELU: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case OCTAVO_GELU_TANH: return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case OCTAVO_RELU: return std::max(x, 0.0);
  }
  throw Error("unknown activation");
}

// f may be rounded before it is gated.
Estimate activation(const OctavoActivation& op, const Estimate& in, OctavoDType dtype) {
  Estimate out(in.size() / (op.gated != 0 ? 2 : 1));
  for (size_t i = 0; i < out.size(); ++i) {
    const double x = in.value[i];
    const double f = activate(op.kind, x);
    double variance = arithmetic_variance(x);
    if (const double reach = kDeviations * std::sqrt(in.variance[i]); reach > 0) {
      const double change =
          std::max(std::abs(activate(op.kind, x + reach) - f), std::abs(activate(op.kind, x - reach) - f));
      variance += square(change / kDeviations);
    }
    out.value[i] = f;
    out.variance[i] = variance;
    if (op.gated == 0) continue;
    const double gate = in.value[out.size() + i];
    const double gate_variance = in.variance[out.size() + i];
    out.value[i] = f * gate;
    out.variance[i] =
        (variance + rounding_variance(f, dtype)) * (square(gate) + gate_variance) + square(f) * gate_variance;
  }
  return out;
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

// The softmax of the scaled products. Each variance is relative: that of the product.
Estimate attention_weights(Head query, const std::vector<Head>& keys, size_t width, double scale) {
  Estimate weights(keys.size());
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
    weights.value[j] = scale * sum;
    weights.variance[j] =
        square(scale) * (variance + summation * static_cast<double>(width)) + arithmetic_variance(scale * sum);
  }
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

const float* Reference::optional_row(int weight) const {
  return weight == OCTAVO_NONE ? nullptr : program_.weights[weight].row(0);
}

const Estimate& Reference::stored(int value, int position) {
  Estimate& row = stored_[{value, position}];
  if (row.size() > 0) return row;
  row = compute(value, position);
  // One score's error moves a whole head, so later sums do not average it out: a row in a few
  // hundred has three deviations of it in every column.
  if (program_.writer(value).kind == OCTAVO_OP_ATTENTION) {
    for (double& variance : row.variance) variance *= square(3);
  }
  return row = rounded(std::move(row), program_.values[value].dtype);
}

Estimate Reference::compute(int value, int position) {
  const OctavoOp& op = program_.writer(value);
  const size_t width = program_.values[value].width;
  const std::vector<Weight>& weights = program_.weights;
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return exact(weights[op.embed.table].row(tokens_[position]), width);
    case OCTAVO_OP_ADD_POSITIONS:
      return add(stored(op.add_positions.in, position),
                 exact(weights[op.add_positions.table].row(position + op.add_positions.offset), width));
    case OCTAVO_OP_NORM: return norm(op.norm, value, position);
    case OCTAVO_OP_LINEAR:
      return linear(stored(op.linear.in, position), weights[op.linear.weight], optional_row(op.linear.bias));
    case OCTAVO_OP_ACTIVATION:
      return activation(op.activation, stored(op.activation.in, position), program_.value_dtype);
    case OCTAVO_OP_ROPE_STORE:
      return rotated_heads(op.rope_store, position, 0, op.rope_store.heads, op.rope_store.query_norm);
    case OCTAVO_OP_ATTENTION: return attention(op.attention, position);
    case OCTAVO_OP_SELECT: return stored(op.select.in, position);
  }
  throw Error("unknown op");
}

Estimate Reference::norm(const OctavoNorm& op, int value, int position) {
  if (value == op.sum) return add(stored(op.in, position), stored(op.residual, position));
  return normalise(stored(op.sum == OCTAVO_NONE ? op.in : op.sum, position), op.kind == OCTAVO_NORM_LAYER, op.epsilon,
                   optional_row(op.weight), optional_row(op.bias), program_.value_dtype);
}

Estimate Reference::rotated_heads(const OctavoRopeStore& op, int position, int first_head, int heads, int norm_weight) {
  const size_t width = program_.groups[op.cache.group].head_dim;
  Estimate out;
  for (int index = first_head; index < first_head + heads; ++index) {
    Estimate head = slice(stored(op.in, position), index * width, width);
    if (norm_weight != OCTAVO_NONE) {
      head = normalise(head, false, op.norm_epsilon, optional_row(norm_weight), nullptr, program_.value_dtype);
      head = rounded(head, program_.value_dtype);
    }
    if (op.frequencies != OCTAVO_NONE) rotate(head, program_.weights[op.frequencies], position, op.rope_scale);
    out.value.insert(out.value.end(), head.value.begin(), head.value.end());
    out.variance.insert(out.variance.end(), head.variance.begin(), head.variance.end());
  }
  return out;
}

const Reference::Cached& Reference::cached(const OctavoRopeStore& op, int position) {
  Cached& entry = cached_[{op.out, position}];
  if (entry.keys.size() > 0) return entry;
  const OctavoCacheGroup& group = program_.groups[op.cache.group];
  const size_t first_value = static_cast<size_t>(op.heads + group.kv_heads) * group.head_dim;
  entry.keys = rounded(rotated_heads(op, position, op.heads, group.kv_heads, op.key_norm), program_.dtype);
  entry.values = slice(stored(op.in, position), first_value, entry.keys.size());
  if (program_.dtype != program_.value_dtype) entry.values = rounded(entry.values, program_.dtype);
  return entry;
}

Estimate Reference::attention(const OctavoAttention& op, int position) {
  const OctavoCacheGroup& group = program_.groups[op.cache.group];
  const size_t width = group.head_dim;
  const Estimate& queries = stored(op.in, position);
  std::vector<const Cached*> past;
  for (int j = 0; j <= position; ++j) past.push_back(&cached(program_.writer(op.in).rope_store, j));

  Estimate out(queries.size());
  for (int head = 0; head < op.heads; ++head) {
    const size_t start = head / (op.heads / group.kv_heads) * width;
    std::vector<Head> keys;
    std::vector<Head> values;
    for (const Cached* entry : past) {
      keys.emplace_back(entry->keys, start);
      values.emplace_back(entry->values, start);
    }
    weighted_sum(attention_weights(Head(queries, head * width), keys, width, op.scale), values, width,
                 program_.value_dtype, &out.value[head * width], &out.variance[head * width]);
  }
  return out;
}

}  // namespace octavo::conformance
