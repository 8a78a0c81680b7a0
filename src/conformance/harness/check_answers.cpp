// OctavoSampling and the logprobs in FP64, written from backend.h and not from any back end.

#include <limits>
#include <numeric>

#include "conformance/harness/checks.h"

namespace octavo::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The relative error allowed in a probability: of an F32 exponential, and of a long sum of them.
constexpr double kProbabilityError = 128 * kF32Roundoff;

using Logits = std::vector<double>;

Logits without_nans(const std::vector<float>& logits) {
  Logits x(logits.begin(), logits.end());
  std::ranges::replace_if(x, [](double logit) { return std::isnan(logit); }, -kInfinity);
  return x;
}

bool precedes(const Logits& x, int a, int b) { return x[a] > x[b] || (x[a] == x[b] && a < b); }

Tokens best_first(const Logits& x, size_t count) {
  Tokens order(x.size());
  std::iota(order.begin(), order.end(), 0);
  const auto before = [&](int a, int b) { return precedes(x, a, b); };
  const auto end = order.begin() + static_cast<ptrdiff_t>(count);
  std::nth_element(order.begin(), end, order.end(), before);
  order.erase(end, order.end());
  std::ranges::sort(order, before);
  return order;
}

int rank_of(const Logits& x, int token) {
  int rank = 1;
  for (int other = 0; other < std::ssize(x); ++other) rank += precedes(x, other, token) ? 1 : 0;
  return rank;
}

double gumbel(uint64_t key, uint64_t position, uint64_t token) {
  constexpr uint64_t kG = 0x9E3779B97F4A7C15;
  const auto mix = [](uint64_t z) {
    z ^= z >> 30;
    z *= 0xBF58476D1CE4E5B9;
    z ^= z >> 27;
    z *= 0x94D049BB133111EB;
    return z ^ (z >> 31);
  };
  const auto bits = static_cast<double>(mix(mix(key + position * kG) + token * kG) >> 32);
  return -std::log(-std::log1p(-std::min((bits + 0.5) * 0x1p-32, 1 - 0x1p-24)));
}

// Steps 1 and 2, for the token at `position`.
Logits adjusted(Logits x, const Sequence& sequence, int position) {
  const OctavoSampling& sampling = sequence.settings.sampling;
  for (const auto [token, bias] : sequence.settings.biases) x[token] += bias;
  if (position < sampling.suppress_until) {
    for (const int token : sequence.settings.suppressed) x[token] = -kInfinity;
  }
  const std::vector<uint32_t>& mask = sequence.settings.mask_at(position);
  for (size_t token = 0; !mask.empty() && token < x.size(); ++token) {
    if ((mask[token / 32] >> token % 32 & 1) == 0) x[token] = -kInfinity;
  }
  std::map<int, int> draws;
  for (int i = 0; i < position; ++i) draws[sequence.tokens[i]] += i >= sequence.prompt_count ? 1 : 0;
  for (const auto& [token, count] : draws) {
    x[token] = x[token] > 0 ? x[token] / sampling.repetition_penalty : x[token] * sampling.repetition_penalty;
    if (count > 0) x[token] -= double{sampling.frequency_penalty} * count + sampling.presence_penalty;
  }
  return x;
}

// Step 4: how many of the ranked tokens stay, if the thresholds are eased by a relative `ease`.
size_t kept_count(const std::vector<double>& weights, const OctavoSampling& sampling, double ease) {
  size_t count = 1;
  while (count < weights.size() && (weights[count] == 1 || weights[count] >= sampling.min_p * (1 - ease))) ++count;
  if (sampling.top_p >= 1) return count;
  double wanted = std::accumulate(weights.data(), weights.data() + count, 0.0) * sampling.top_p * (1 + ease);
  size_t fewest = 1;
  while (fewest < count && (wanted -= weights[fewest - 1]) > 0) ++fewest;
  return fewest;
}

std::string draw_fault(const Logits& raw, const Sequence& sequence, int position, int drawn) {
  const OctavoSampling& sampling = sequence.settings.sampling;
  const bool greedy = sampling.temperature == 0;
  const double temperature = greedy ? 1 : sampling.temperature;
  const Logits x = adjusted(raw, sequence, position);
  const size_t top_k = greedy ? 1 : sampling.top_k > 0 ? std::min<size_t>(sampling.top_k, x.size()) : x.size();
  const Tokens ranked = best_first(x, top_k);
  const double peak = x[ranked.front()];
  if (!std::isfinite(peak) && !greedy) return "";  // There is no distribution, and any token will do.

  std::vector<double> weights;
  for (const int token : ranked) weights.push_back(std::exp((x[token] - peak) / temperature));
  const size_t surely_kept = kept_count(weights, sampling, -kProbabilityError);
  const size_t maybe_kept = kept_count(weights, sampling, kProbabilityError);
  const auto score = [&](int token) {
    return greedy ? x[token] : (x[token] - peak) / temperature + gumbel(sampling.noise_key, position, token);
  };
  int best = ranked.front();
  double best_score = score(best);
  for (size_t i = 1; i < surely_kept; ++i) {
    if (const double next = score(ranked[i]); next > best_score)
      std::tie(best, best_score) = std::pair(ranked[i], next);
  }
  if (drawn == best) return "";

  const double margin =
      8 * kF32Roundoff * ((std::abs(x[best]) + std::abs(raw[best])) / temperature + (greedy ? 0 : 16));
  const size_t rank = rank_of(x, drawn);
  const bool allowed = greedy ? x[drawn] != x[best] && std::isfinite(peak) : rank <= maybe_kept;
  if (allowed && score(drawn) >= best_score - margin) return "";
  return format(
      "drew {} (raw {}, adjusted {}, rank {}, score {}), expected {} (raw {}, adjusted {}, rank {}, score {}); {} kept",
      drawn, raw[drawn], x[drawn], rank, score(drawn), best, raw[best], x[best], rank_of(x, best), best_score,
      surely_kept);
}

std::string logprob_fault(const Logits& x, const Answer& kept) {
  const double peak = *std::ranges::max_element(x);
  if (!std::isfinite(peak)) return "";
  double total = 0;
  for (const double logit : x) total += std::exp(logit - peak);
  const auto logprob = [&](int token) { return x[token] - peak - std::log(total); };
  const auto matches = [&](int token, double got) {
    if (x[token] == -kInfinity) return got == -kInfinity;
    return std::abs(got - logprob(token)) <=
           kProbabilityError + 4 * kF32Roundoff * (std::abs(x[token]) + std::abs(peak));
  };

  const auto [token, got, rank] = kept.answer;
  if (!matches(token, got) || rank != rank_of(x, token)) {
    return format("token {} has logprob {} and rank {}, expected {} and {}", token, got, rank, logprob(token),
                  rank_of(x, token));
  }
  const Tokens top = best_first(x, kept.top.size());
  for (size_t i = 0; i < top.size(); ++i) {
    const OctavoLogprob entry = kept.top[i];
    if (entry.token != top[i] || !matches(top[i], entry.logprob) || (entry.token == token && entry.logprob != got)) {
      return format("entry {} of the top {} is {}:{}, expected {}:{}", i, top.size(), entry.token, entry.logprob,
                    top[i], logprob(top[i]));
    }
  }
  return "";
}

std::string answer_fault(const Logits& x, const Sequence& sequence, int position, const Answer& kept) {
  if (kept.query.token == OCTAVO_NONE) {
    if (std::string fault = draw_fault(x, sequence, position + 1, kept.answer.token); !fault.empty()) return fault;
  } else if (kept.answer.token != kept.query.token) {
    return format("scored token {}, not {}", kept.answer.token, kept.query.token);
  }
  return kept.query.top_logprobs == OCTAVO_NONE ? "" : logprob_fault(x, kept);
}

std::string describe(const Settings& settings) {
  const OctavoSampling& s = settings.sampling;
  return format("temperature {} min_p {} top_k {} top_p {} penalties {}/{}/{}, {} biases, {} suppressed until {}",
                s.temperature, s.min_p, s.top_k, s.top_p, s.repetition_penalty, s.frequency_penalty, s.presence_penalty,
                settings.biases.size(), settings.suppressed.size(), s.suppress_until);
}

}  // namespace

std::string answer_faults(const Runner& runner) {
  const int logits = runner.program().logits;
  int checked = 0;
  int bad = 0;
  int shown = 0;
  std::string lines;
  for (const Sequence& sequence : runner.sequences()) {
    const int bad_before = bad;
    for (const auto& [position, kept] : sequence.answers) {
      const Observation& seen = sequence.rows.at(logits).at(position);
      const std::string fault = answer_fault(without_nans(seen.numbers), sequence, position, kept);
      ++checked;
      if (fault.empty() || ++bad > bad_before + 1 || ++shown > 8) continue;
      lines += format("  {}, position {}, {}:\n    {}\n", seen.where, position, describe(sequence.settings), fault);
    }
  }
  if (checked == 0) return "no answers were recorded";
  if (bad == 0) return "";
  return format("{} of {} answers are wrong, with {} logits:\n{}", bad, checked, runner.program().values[logits].width,
                lines);
}

}  // namespace octavo::conformance
