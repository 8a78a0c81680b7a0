#include "conformance/harness/reference_delta.h"

namespace octavo::conformance {
namespace {

Estimate with_length(const Estimate& head, double length) {
  const auto width = static_cast<double>(head.size());
  const std::vector<float> zeros(head.size());
  return normalise(head, false, 1e-6 / width, {zeros.data(), length / std::sqrt(width)}, OCTAVO_F32);
}

Number decay_of(Number a, double rate, double bias) {
  const Number x = a + Number{bias};
  const Number softplus =
      through([](double t) { return std::max(t, 0.0) + std::log1p(std::exp(-std::abs(t))); }, x, 1 + std::abs(x.value));
  return through([](double t) { return std::exp(t); }, Number{-rate} * softplus, 1);
}

// x S, with the error of x and of the sum alone.
Estimate times_state(const Estimate& x, const std::vector<double>& state) {
  Estimate out(state.size() / x.size());
  const size_t width = out.size();
  for (size_t i = 0; i < x.size(); ++i) {
    const double* row = &state[i * width];
    const double factor = x.value[i];
    const double spread = x.variance[i] + summation_variance(x.size(), square(factor));
#pragma omp simd
    for (size_t j = 0; j < width; ++j) {
      out.value[j] += factor * row[j];
      out.variance[j] += spread * square(row[j]);
    }
  }
  for (size_t j = 0; j < width; ++j) out.variance[j] += summation_variance(x.size(), square(out.value[j]));
  return out;
}

}  // namespace

DeltaReference::DeltaReference(const Program& program, const OctavoDeltaRule& op)
    : program_(program),
      op_(op),
      key_width_(op.key_heads * op.key_dim),
      value_width_(op.value_heads * op.value_dim),
      heads_(op.value_heads, {.state = std::vector<double>(op.key_dim * op.value_dim)}) {}

// For the last token. It may be rounded to the program's dtype, before silu and after.
Estimate DeltaReference::convolved() const {
  const Weight& taps = program_.weights[op_.convolution];
  Estimate out(taps.columns);
  for (size_t i = 0; i < out.size(); ++i) {
    Number sum;
    for (int back = std::min(taps.rows, length()); back-- > 0;)
      sum = sum + Number{taps.row(taps.rows - 1 - back)[i]} * (*inputs_[length() - 1 - back])[i];
    out.set(i, rounded(silu(rounded(sum, program_.dtype)), program_.dtype));
  }
  return out;
}

void DeltaReference::append(const Estimate& in) {
  inputs_.push_back(&in);
  const Estimate mixed = convolved();
  const size_t first_b = 2 * (key_width_ + value_width_);
  for (int head = 0; head < op_.value_heads; ++head) {
    const size_t key_start = head / (op_.value_heads / op_.key_heads) * op_.key_dim;
    Update update{.q = with_length(slice(mixed, key_start, op_.key_dim), 1 / std::sqrt(op_.key_dim)),
                  .k = with_length(slice(mixed, key_width_ + key_start, op_.key_dim), 1),
                  .v = slice(mixed, 2 * key_width_ + head * op_.value_dim, op_.value_dim),
                  .beta = sigmoid(in[first_b + head]),
                  .decay = decay_of(in[first_b + op_.value_heads + head], program_.weights[op_.decay_rate].data[head],
                                    program_.weights[op_.decay_bias].data[head]),
                  .correction = Estimate(op_.value_dim),
                  .read = Estimate(),
                  .powers = std::vector<double>(op_.value_dim)};
    advance(heads_[head].state, update);
    heads_[head].updates.push_back(std::move(update));
  }
}

void DeltaReference::advance(std::vector<double>& state, Update& update) {
  const size_t width = update.v.size();
  const double decay = update.decay.value;
  const Estimate recalled = times_state(update.k, state);
  for (size_t j = 0; j < width; ++j)
    update.correction.set(j, update.beta * (update.v[j] + Number{-decay} * recalled[j]));
  const double per_row = 1 / static_cast<double>(update.k.size());
  for (size_t i = 0; i < update.k.size(); ++i) {
    double* row = &state[i * width];
    const double key = update.k.value[i];
#pragma omp simd
    for (size_t j = 0; j < width; ++j) {
      row[j] = decay * row[j] + key * update.correction.value[j];
      update.powers[j] += square(row[j]) * per_row;
    }
  }
  update.read = times_state(update.q, state);
}

// Walks back through the tokens with the vector `probe`, for which the output is probe S plus what later tokens add.
Estimate DeltaReference::read_with_history(const Head& head, int position) {
  Estimate out = head.updates[position].read;
  std::vector<double> probe = head.updates[position].q.value;
  std::vector<double> from_earlier = out.value;
  for (int token = position; token >= 0; --token) {
    const Update& update = head.updates[token];
    double overlap = 0;
    double overlap_variance = 0;
    double power = 0;
    for (size_t i = 0; i < probe.size(); ++i) {
      overlap += probe[i] * update.k.value[i];
      overlap_variance += square(probe[i]) * update.k.variance[i];
      power += square(probe[i]);
    }
    if (power < 1e-30) break;  // The rest is forgotten.
    const double taken = overlap * update.beta.value;
    const double state_rounding = arithmetic_variance(1) * power;
    const double decay_error = update.decay.variance / (square(update.decay.value) + 1e-12);
    for (size_t j = 0; j < out.size(); ++j) {
      from_earlier[j] -= taken * update.v.value[j];
      out.variance[j] += square(overlap) * update.correction.variance[j] +
                         overlap_variance * square(update.correction.value[j]) + state_rounding * update.powers[j] +
                         decay_error * square(from_earlier[j]);
    }
    for (size_t i = 0; i < probe.size(); ++i) probe[i] = update.decay.value * (probe[i] - taken * update.k.value[i]);
  }
  return out;
}

Estimate DeltaReference::output(int position) const {
  const OctavoDType dtype = program_.value_dtype;
  const Estimate& in = *inputs_[position];
  Estimate out(value_width_);
  size_t column = 0;
  for (const Head& head : heads_) {
    const Estimate normed =
        normalise(read_with_history(head, position), false, op_.norm_epsilon, {program_.optional_row(op_.norm)}, dtype);
    for (size_t j = 0; j < normed.size(); ++j, ++column)
      out.set(column, normed[j] * silu(in[2 * key_width_ + value_width_ + column]));
  }
  return out;
}

}  // namespace octavo::conformance
