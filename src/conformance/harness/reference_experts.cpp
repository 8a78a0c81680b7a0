#include "conformance/harness/reference_experts.h"

#include <numeric>
#include <span>

#include "conformance/harness/reference_products.h"

namespace octavo::conformance {
namespace {

Number gated(Number g, Number u, double limit) {
  if (limit <= 0) return silu(g) * u;
  const auto swish = [&](double x) { return std::min(x, limit) / (1 + std::exp(-1.702 * std::min(x, limit))); };
  const auto shifted = [&](double x) { return std::clamp(x, -limit, limit) + 1; };
  return through(swish, g, g.value) * through(shifted, u, 1);
}

// h and the result may be rounded to the program's dtype.
Estimate result_of(const Program& program, const OctavoExperts& op, int expert, const Estimate& in) {
  const int all = op.count + op.shared;
  const Weight& up_stack = program.weights[op.up];
  const float* order = program.optional_row(op.order, expert);
  const Estimate ordered = order == nullptr ? in : gather(in, order, up_stack.columns);
  const Estimate up =
      linear(program.as_input(ordered, op.up), up_stack, program.optional_row(op.up_bias, expert), expert, all);
  Estimate h(up.size() / 2);
  for (size_t i = 0; i < h.size(); ++i) h.set(i, rounded(gated(up[i], up[h.size() + i], op.limit), program.dtype));
  return rounded(linear(h, program.weights[op.down], program.optional_row(op.down_bias, expert), expert, all),
                 program.dtype);
}

// Under a softmax over `rivals`, which are best first.
Number share_of(int expert, const Estimate& scores, std::span<const int> rivals) {
  const auto weight = [&](int index) { return std::exp(scores.value[index] - scores.value[rivals.front()]); };
  double total = 0;
  for (const int rival : rivals) total += weight(rival);
  double relative = scores.variance[expert] + arithmetic_variance(1 + std::abs(scores.value[expert])) +
                    summation_variance(rivals.size(), 1);
  for (const int rival : rivals) relative += square(weight(rival) / total) * scores.variance[rival];
  const double share = weight(expert) / total;
  return {share, square(share) * relative};
}

bool could_swap(Number a, Number b) {
  return a.value != b.value && std::abs(a.value - b.value) < kDeviations * std::sqrt(a.variance + b.variance);
}

}  // namespace

Estimate mix_experts(const Program& program, const OctavoExperts& op, const Estimate& in) {
  const Estimate scores =
      linear(program.as_input(in, op.router), program.weights[op.router], program.optional_row(op.router_bias));
  std::vector<int> ranked(op.count);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::sort(ranked, {}, [&](int expert) { return std::pair(-scores.value[expert], expert); });
  const std::span<const int> all(ranked);
  const std::span<const int> chosen = all.first(op.chosen);

  Estimate out(in.size());
  const auto add_expert = [&](int expert, Number share) {
    const Estimate result = result_of(program, op, expert, in);
    for (size_t i = 0; i < out.size(); ++i) out.set(i, out[i] + share * result[i]);
  };
  for (int rank = 0; rank < op.count; ++rank) {
    const int expert = ranked[rank];
    const bool is_chosen = rank < op.chosen;
    const bool in_question = std::ranges::any_of(is_chosen ? all.subspan(op.chosen) : chosen,
                                                 [&](int other) { return could_swap(scores[expert], scores[other]); });
    if (!is_chosen && !in_question) continue;
    const Number share = share_of(expert, scores, op.renormalise != 0 ? chosen : all);
    add_expert(expert, {is_chosen ? share.value : 0, share.variance + (in_question ? square(share.value) : 0)});
  }
  for (int expert = op.count; expert < op.count + op.shared; ++expert) add_expert(expert, sigmoid(scores[expert]));
  return out;
}

}  // namespace octavo::conformance
