#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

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
std::vector<float> plain_frequencies(double theta, int head_dim) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_dim; i += 2) {
    const double exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    frequencies.push_back(1 / static_cast<float>(std::pow(static_cast<float>(theta), exponent)));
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

}  // namespace

Rope read_rope(const Config& config, int head_dim, int default_positions, Builder& builder) {
  const int positions = config.size("max_position_embeddings", default_positions);
  const auto block = config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const Config& scaling = block ? *block : config;
  const double theta = read_positive(scaling, "rope_theta", read_positive(config, "rope_theta", 10000));
  const std::string_view type_key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = block ? block->get<std::string>(type_key, "default") : "default";
  for (const Config* place : {&config, &scaling}) {
    if (place->get("partial_rotary_factor", 1.0) != 1) place->refuse("partial_rotary_factor", "only 1 is supported");
  }

  Rope rope = {plain_frequencies(theta, head_dim)};
  if (type == "default") {
    builder.choose_context(positions, positions);
    return rope;
  }
  if (type != "linear" && type != "dynamic" && type != "llama3" && type != "yarn") {
    scaling.refuse(type_key, "the supported kinds of RoPE are default, linear, dynamic, llama3 and yarn");
  }

  const double factor = read_positive(scaling, "factor");
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  const int trained_positions = config.size(kTrained, scaling.size(kTrained, positions));
  if (type == "linear") {
    builder.choose_context(stretch(positions, factor), stretch(positions, factor));
    for (float& frequency : rope.frequencies) frequency = blend(frequency, factor, 0);
  } else if (type == "dynamic") {
    // transformers follows the current length, which would make a token depend on later ones.
    const double length = std::max(positions, builder.choose_context(positions, stretch(positions, factor)));
    const double growth = std::pow(factor * length / positions - (factor - 1), head_dim / (head_dim - 2.0));
    rope.frequencies = plain_frequencies(theta * growth, head_dim);
  } else if (type == "llama3") {
    builder.choose_context(positions, positions);
    scale_llama3(scaling, factor, trained_positions, rope);
  } else {
    const int extended = std::max(positions, stretch(trained_positions, factor));
    builder.choose_context(extended, extended);
    scale_yarn(scaling, factor, trained_positions, theta, rope);
  }
  return rope;
}

}  // namespace octavo
