#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/error.h"

namespace octavo {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double read_positive(const Config& config, std::string_view key, std::optional<double> fallback = std::nullopt) {
  const double value = fallback ? config.get(key, *fallback) : config.get<double>(key);
  if (value <= 0) config.refuse(key, "it must be positive");
  return value;
}

int stretch(int positions, double factor) { return static_cast<int>(std::clamp(positions * factor, 1.0, 1e9)); }

// Rounded where PyTorch rounds: at a late position, a frequency's last bit is a visible angle.
std::vector<float> plain_frequencies(double theta, int rotated, const std::vector<double>& divisors = {}) {
  std::vector<float> frequencies;
  for (int i = 0; i < rotated; i += 2) {
    const double exponent = static_cast<float>(i) / static_cast<float>(rotated);
    const float divisor = divisors.empty() ? 1 : static_cast<float>(divisors[i / 2]);
    frequencies.push_back(1 / (divisor * static_cast<float>(std::pow(static_cast<float>(theta), exponent))));
  }
  return frequencies;
}

// `kept` is 1 for a frequency that stays, and 0 for one that is slowed by the whole factor.
float blend(float frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

void scale_llama3(const Config& scaling, double factor, int trained_positions, Rope& rope) {
  const double low = read_positive(scaling, "low_freq_factor");
  const double high = read_positive(scaling, "high_freq_factor");
  if (high < low) scaling.refuse("high_freq_factor", "it must not be below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = trained_positions * static_cast<double>(frequency) / kTurn;
    frequency = blend(frequency, factor, turns >= high ? 1 : (turns - low) / (high - low));
  }
}

void scale_yarn(const Config& scaling, double factor, int trained_positions, double theta, Rope& rope) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(trained_positions / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_turning(read_positive(scaling, "beta_fast", 32));
  double last = pair_turning(read_positive(scaling, "beta_slow", 1));
  if (scaling.get("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 1e-3 : last - first;
  for (int i = 0; float& frequency : rope.frequencies) frequency = blend(frequency, factor, 1 - (i++ - first) / ramp);

  const auto magnitude = [&](double slope) { return factor <= 1 ? 1 : 0.1 * slope * std::log(factor) + 1; };
  const double mscale = scaling.get("mscale", 0.0);
  const double mscale_all_dim = scaling.get("mscale_all_dim", 0.0);
  const double usual =
      mscale != 0 && mscale_all_dim != 0 ? magnitude(mscale) / magnitude(mscale_all_dim) : magnitude(1);
  rope.scale = static_cast<float>(scaling.get("attention_factor", usual));
}

void scale_longrope(const RopeConfig& config, double factor, int longest, Rope& rope) {
  const std::string_view key = longest > config.trained_positions ? "long_factor" : "short_factor";
  const auto divisors = config.scaling.get<std::vector<double>>(key);
  if (divisors.size() != rope.frequencies.size() || std::ranges::min(divisors) <= 0) {
    config.scaling.refuse(key, format("expected {} positive numbers", rope.frequencies.size()));
  }
  rope.frequencies = plain_frequencies(config.theta, 2 * static_cast<int>(divisors.size()), divisors);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(config.trained_positions));
  rope.scale = static_cast<float>(config.scaling.get("attention_factor", usual));
}

std::string_view type_key(const Config& scaling) { return scaling.has("rope_type") ? "rope_type" : "type"; }

// 1 for a type that has none. Refuses an unknown type.
double read_factor(const RopeConfig& rope) {
  if (rope.type == "default") return 1;
  if (rope.type == "yarn" || rope.type == "longrope") {
    return read_positive(rope.scaling, "factor", static_cast<double>(rope.positions) / rope.trained_positions);
  }
  if (rope.type != "linear" && rope.type != "dynamic" && rope.type != "llama3") {
    rope.scaling.refuse(type_key(rope.scaling),
                        "the supported kinds of RoPE are default, linear, dynamic, llama3, yarn and longrope");
  }
  return read_positive(rope.scaling, "factor");
}

// What `block` leaves out may stand beside it, in `config`.
RopeConfig read_block(const Config& config, const std::optional<Config>& block, std::string_view theta_key,
                      bool may_be_partial) {
  constexpr std::string_view kShare = "partial_rotary_factor";
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  const Config& scaling = block ? *block : config;
  const Config& sharer = scaling.has(kShare) ? scaling : config;
  const double share = read_positive(sharer, kShare, 1);
  if (share > 1) sharer.refuse(kShare, "it must be at most 1");
  if (share < 1 && !may_be_partial) sharer.refuse(kShare, "this family rotates whole heads");
  const int positions = config.size("max_position_embeddings");
  return {
      .scaling = scaling,
      .type = block ? block->get<std::string>(type_key(*block), "default") : "default",
      .theta = block && block->has("rope_theta") ? read_positive(*block, "rope_theta")
                                                 : read_positive(config, theta_key, 10000),
      .rotated_share = share,
      .positions = positions,
      .trained_positions = config.size(kTrained, scaling.size(kTrained, positions)),
  };
}

// The older spelling wins, unless it is empty.
std::optional<Config> only_block(const Config& config) {
  const auto older = config.child("rope_scaling");
  const std::string_view key = older && older->has(type_key(*older)) ? "rope_scaling" : "rope_parameters";
  auto block = config.child(key);
  if (block && (block->has("full_attention") || block->has("sliding_attention"))) {
    config.refuse(key, "this family has one RoPE for all its layers");
  }
  return block;
}

std::optional<Config> block_of(const Config& config, std::string_view layer_type) {
  const auto blocks = config.child("rope_parameters");
  if (!blocks) return std::nullopt;
  if (blocks->has(type_key(*blocks)) || blocks->has("rope_theta")) {
    config.refuse("rope_parameters", "this family has one for full_attention and one for sliding_attention");
  }
  return blocks->child(layer_type);
}

}  // namespace

RopeConfig read_rope(const Config& config) { return read_block(config, only_block(config), "rope_theta", false); }

RopeConfig read_partial_rope(const Config& config) {
  return read_block(config, only_block(config), "rope_theta", true);
}

RopeConfig read_full_layers_rope(const Config& config) {
  std::optional<Config> block = block_of(config, "full_attention");
  if (const auto older = config.child("rope_scaling")) block = block ? older->with_defaults(*block) : older;
  return read_block(config, block, "rope_theta", false);
}

RopeConfig read_sliding_layers_rope(const Config& config) {
  return read_block(config, block_of(config, "sliding_attention"), "rope_local_base_freq", false);
}

Context context_of(const RopeConfig& rope) {
  const double factor = read_factor(rope);
  const int positions = rope.positions;
  if (!rope.extends_context) return {positions, positions};
  if (rope.type == "linear") return {stretch(positions, factor), stretch(positions, factor)};
  if (rope.type == "dynamic") return {positions, std::max(positions, stretch(positions, factor))};
  if (rope.type == "longrope") return {std::min(rope.trained_positions, positions), positions};
  const int most = rope.type == "yarn" ? std::max(positions, stretch(rope.trained_positions, factor)) : positions;
  return {most, most};
}

Rope make_rope(const RopeConfig& config, int head_dim, int longest) {
  const auto rotated = static_cast<int>(head_dim * config.rotated_share);
  if (rotated == 0 || rotated % 2 != 0) {
    throw LoadError("config.json's partial_rotary_factor of {} leaves {} of a head's {} numbers, which make no pairs",
                    config.rotated_share, rotated, head_dim);
  }
  const double factor = read_factor(config);
  Rope rope = {plain_frequencies(config.theta, rotated)};
  if (config.type == "linear") {
    for (float& frequency : rope.frequencies) frequency = blend(frequency, factor, 0);
  } else if (config.type == "dynamic" && longest > config.positions) {
    const double growth = std::pow(factor * longest / config.positions - (factor - 1), rotated / (rotated - 2.0));
    rope.frequencies = plain_frequencies(config.theta * growth, rotated);
  } else if (config.type == "llama3") {
    scale_llama3(config.scaling, factor, config.trained_positions, rope);
  } else if (config.type == "yarn") {
    scale_yarn(config.scaling, factor, config.trained_positions, config.theta, rope);
  } else if (config.type == "longrope") {
    scale_longrope(config, factor, longest, rope);
  }
  return rope;
}

}  // namespace octavo
