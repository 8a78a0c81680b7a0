#include "common/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "common/noise.h"

namespace octavo::backend {
namespace {

// By the bit width of 2 * bits + 1, a bound on the noise: it is below -log(u), and there is room for rounding.
constexpr std::array<float, 34> kNoiseBounds = [] {
  std::array<float, 34> bounds = {};
  for (int width = 0; width < 34; ++width) bounds[width] = (34.01F - width) * std::numbers::ln2_v<float>;
  return bounds;
}();

float next_above(float x) { return std::nextafter(x, INFINITY); }

// The largest logit plus Gumbel noise among the tokens that enter, in whatever order they do.
class Race {
 public:
  Race(uint64_t noise_key, int position, float max) : noise_(position_noise(noise_key, position)), max_(max) {}

  [[gnu::always_inline]] void enter(int32_t token, float logit) {
    const uint32_t bits = token_noise(noise_, token);
    // Only a few tokens get as far as the logarithms.
    if (logit - max_ + kNoiseBounds[std::bit_width(uint64_t{bits} * 2 + 1)] >= best_) challenge(token, logit, bits);
  }

  int32_t winner() const { return winner_; }

 private:
  [[gnu::noinline]] void challenge(int32_t token, float logit, uint32_t bits) {
    const double uniform = std::min((bits + 0.5) * 0x1p-32, 1 - 0x1p-24);
    const double score = static_cast<double>(logit) - max_ - std::log(-std::log1p(-uniform));
    if (score > best_ || (score == best_ && token < winner_)) {
      best_ = score;
      winner_ = token;
    }
  }

  uint64_t noise_;
  float max_;
  double best_ = -std::numeric_limits<double>::infinity();
  int32_t winner_ = 0;
};

void apply_mask(std::span<const uint32_t> mask, std::span<float> logits) {
  for (size_t word = 0; word < mask.size(); ++word) {
    if (mask[word] == ~0U) continue;
    for (size_t token = word * 32; token < std::min(word * 32 + 32, logits.size()); ++token) {
      if ((mask[word] >> token % 32 & 1) == 0) logits[token] = -INFINITY;
    }
  }
}

template <typename Candidates>
double mass_of(const Candidates& candidates, float max) {
  double mass = 0;
  for (const auto& candidate : candidates) mass += std::exp(candidate.logit - max);
  return mass;
}

}  // namespace

LogitPasses plain_logit_passes() {
  return {
      .scale_logits =
          [](const float* in, float divisor, int count, float* out) {
            float max = -INFINITY;
            for (int i = 0; i < count; ++i)
              max = std::max(max, out[i] = std::isnan(in[i]) ? -INFINITY : in[i] / divisor);
            return max;
          },
      .sum_exp =
          [](const float* x, int count, float max, float floor) {
            double total = 0;
            for (int i = 0; i < count; ++i) total += x[i] >= floor ? std::exp(x[i] - max) : 0;
            return total;
          },
      .find_at_least =
          [](const float* x, int begin, int count, float floor) {
            while (begin < count && x[begin] < floor) ++begin;
            return begin;
          },
      .count_at_least =
          [](const float* x, int count, float floor) {
            return static_cast<int>(std::count_if(x, x + count, [=](float logit) { return logit >= floor; }));
          },
  };
}

SamplingState::SamplingState(const OctavoAdmission& admission)
    : settings_(admission.sampling),
      biases_(admission.biases, admission.biases + admission.bias_count),
      suppressed_(admission.suppressed, admission.suppressed + admission.suppressed_count) {
  for (int i = 0; has_penalties() && i < admission.history_count; ++i) {
    draws_[admission.history[i]] += i < admission.prompt_count ? 0 : 1;
  }
}

bool SamplingState::has_penalties() const {
  return settings_.repetition_penalty != 1 || settings_.frequency_penalty != 0 || settings_.presence_penalty != 0;
}

bool SamplingState::adjust(float* logits, const Turn& turn) const {
  for (const OctavoBias& bias : biases_) logits[bias.token] += bias.bias;
  const bool suppresses = turn.position < settings_.suppress_until;
  if (suppresses) {
    for (const int32_t token : suppressed_) logits[token] = -INFINITY;
  }
  if (has_penalties()) penalise(logits, turn.guesses);
  return !biases_.empty() || suppresses || has_penalties();
}

void SamplingState::penalise(float* logits, std::span<const int32_t> guesses) const {
  const auto apply = [&](int32_t token, int64_t draws) {
    draws += std::ranges::count(guesses, token);
    float& x = logits[token];
    x = x > 0 ? x / settings_.repetition_penalty : x * settings_.repetition_penalty;
    if (draws > 0) x -= settings_.frequency_penalty * static_cast<float>(draws) + settings_.presence_penalty;
  };
  for (const auto& [token, draws] : draws_) apply(token, draws);
  for (auto guess = guesses.begin(); guess != guesses.end(); ++guess) {
    if (!draws_.contains(*guess) && std::find(guesses.begin(), guess, *guess) == guess) apply(*guess, 0);
  }
}

void SamplingState::record(int32_t drawn) {
  if (has_penalties()) ++draws_[drawn];
}

Sampler::Sampler(const LogitPasses& passes, int vocabulary)
    : passes_(passes),
      vocabulary_(vocabulary),
      logits_memory_(std::make_unique_for_overwrite<float[]>(vocabulary)),
      candidates_memory_(std::make_unique_for_overwrite<Candidate[]>(vocabulary)),
      x_(logits_memory_.get()),
      candidates_(candidates_memory_.get()) {}

OctavoAnswer Sampler::answer(const float* logits, const OctavoQuery& query, std::span<const uint32_t> mask,
                             const SamplingState& state, const Turn& turn, OctavoLogprob* top) {
  OctavoAnswer result = {.token = query.token == OCTAVO_NONE ? draw(logits, mask, state, turn) : query.token};
  if (query.top_logprobs != OCTAVO_NONE) score(logits, query.top_logprobs, result, top);
  return result;
}

int32_t Sampler::draw(const float* logits, std::span<const uint32_t> mask, const SamplingState& state,
                      const Turn& turn) {
  const OctavoSampling& settings = state.settings();
  float max = passes_.scale_logits(logits, 1, vocabulary_, x_);
  apply_mask(mask, {x_, static_cast<size_t>(vocabulary_)});
  if (state.adjust(x_, turn) || !mask.empty()) max = passes_.scale_logits(x_, 1, vocabulary_, x_);
  // Noise cannot decide among infinities, whether they are given or come from a tiny temperature.
  if (settings.temperature == 0 || !std::isfinite(max / settings.temperature)) {
    return passes_.find_at_least(x_, 0, vocabulary_, max);
  }
  if (settings.temperature != 1) max = passes_.scale_logits(x_, settings.temperature, vocabulary_, x_);

  const float floor = max + std::log(settings.min_p);
  Race race(settings.noise_key, turn.position, max);
  if ((settings.top_k > 0 && settings.top_k < vocabulary_) || settings.top_p < 1) {
    for (const Candidate& candidate : survivors(settings, max, floor)) race.enter(candidate.token, candidate.logit);
  } else {
    for (int32_t token = 0; token < vocabulary_; ++token) {
      if (x_[token] >= floor) race.enter(token, x_[token]);
    }
  }
  return race.winner();
}

std::span<Sampler::Candidate> Sampler::survivors(const OctavoSampling& settings, float max, float floor) {
  if (settings.top_k > 0 && settings.top_k < vocabulary_) {
    const std::span<Candidate> kept = best(settings.top_k, floor);
    return settings.top_p < 1 ? nucleus(kept, max, settings.top_p * mass_of(kept, max)) : kept;
  }
  // Tokens below this share hold less than 1 - top_p between them, so none is in the nucleus.
  const double total = passes_.sum_exp(x_, vocabulary_, max, floor);
  const double negligible = 0.5 * (1 - settings.top_p) * total / vocabulary_;
  floor = std::max(floor, max + static_cast<float>(std::log(negligible)));
  return nucleus(best(vocabulary_, floor), max, settings.top_p * total);
}

// Collects tokens until there are twice too many, keeps the better half, and raises the floor to the worst of those.
std::span<Sampler::Candidate> Sampler::best(int count, float floor) {
  int size = 0;
  const auto prune = [&] {
    std::nth_element(candidates_, candidates_ + count - 1, candidates_ + size);
    size = count;
    floor = next_above(candidates_[count - 1].logit);
  };
  for (int32_t token = 0; token < vocabulary_; ++token) {
    if (x_[token] < floor) token = passes_.find_at_least(x_, token, vocabulary_, floor);
    if (token == vocabulary_) break;
    candidates_[size++] = {x_[token], token};
    if (size == 2 * count) prune();
  }
  if (size > count) prune();
  return {candidates_, static_cast<size_t>(size)};
}

// The fewest best candidates that hold `mass`, by bisection: each round only partitions the part still in doubt.
std::span<Sampler::Candidate> Sampler::nucleus(std::span<Candidate> candidates, float max, double mass) {
  size_t too_few = 0, enough = candidates.size();
  while (enough - too_few > 1) {
    const size_t middle = (too_few + enough) / 2;
    std::nth_element(candidates.begin() + too_few, candidates.begin() + middle, candidates.begin() + enough);
    const double added = mass_of(candidates.subspan(too_few, middle - too_few), max);
    if (added >= mass) {
      enough = middle;
    } else {
      too_few = middle;
      mass -= added;
    }
  }
  return candidates.first(enough);
}

void Sampler::score(const float* logits, int top_count, OctavoAnswer& answer, OctavoLogprob* top) {
  const float max = passes_.scale_logits(logits, 1, vocabulary_, x_);
  // An infinite maximum shares all the probability with its equals.
  const double log_total = std::log(std::isfinite(max) ? passes_.sum_exp(x_, vocabulary_, max, -INFINITY)
                                                       : passes_.count_at_least(x_, vocabulary_, max));
  const auto logprob = [&](float logit) {
    return static_cast<float>((logit == max ? 0 : static_cast<double>(logit) - max) - log_total);
  };

  const int32_t token = answer.token;
  const float logit = x_[token];
  answer.logprob = logprob(logit);
  answer.rank = 1 + passes_.count_at_least(x_, token, logit);
  if (logit < max) answer.rank += passes_.count_at_least(x_ + token, vocabulary_ - token, next_above(logit));

  if (top_count == 0) return;
  const std::span<Candidate> listed = best(top_count, -INFINITY);
  std::sort(listed.begin(), listed.end());
  for (const Candidate& candidate : listed) *top++ = {candidate.token, logprob(candidate.logit)};
}

}  // namespace octavo::backend
