#include "checkpoint/lora_config.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "checkpoint/config.h"

namespace octavo {
namespace {

void refuse_variants(const Config& config) {
  if (config.get<std::string>("peft_type", "LORA") != "LORA") config.refuse("peft_type", "only LORA is supported");
  for (const char* key : {"use_dora", "use_qalora", "lora_bias", "layer_replication", "alora_invocation_tokens",
                          "arrow_config", "use_bdlora", "target_parameters", "trainable_token_indices"}) {
    if (config.has(key) && !config.is(key, "false") && !config.is(key, "[]")) {
      config.refuse(key, "only plain LoRA and rsLoRA are supported");
    }
  }
  constexpr const char* kStart = "init_lora_weights";
  if (!config.has(kStart) || config.is(kStart, "true") || config.is(kStart, "false")) return;
  const auto start = config.get<std::string>(kStart);
  if (start != "gaussian" && start != "eva" && start != "orthogonal") {
    config.refuse(kStart, "that changes the model's own weights: have PEFT convert the adapter to plain LoRA");
  }
}

double read_alpha(const Config& config, std::string_view key, double fallback) {
  const double alpha = config.get(key, fallback);
  if (!(std::abs(alpha) <= std::numeric_limits<float>::max())) config.refuse(key, "it is too large");
  return alpha;
}

}  // namespace

LoraConfig::LoraConfig(const std::filesystem::path& file) {
  constexpr int kUsual = 8;
  const Config config = Config::load(file);
  refuse_variants(config);
  rank_ = config.size("r", kUsual);
  alpha_ = read_alpha(config, "lora_alpha", kUsual);
  is_rank_stabilised_ = config.get("use_rslora", false);

  const auto read_rules = [&](const char* key, const auto& read_value) {
    std::vector<Rule> rules;
    const std::optional<Config> patterns = config.child(key);
    for (const std::string& pattern : patterns ? patterns->keys() : std::vector<std::string>()) {
      Rule& rule = rules.emplace_back(ModuleNames(), read_value(*patterns, pattern));
      try {
        rule.modules.add_regex(format(R"((.*\.)?({})$)", pattern));
      } catch (const Error&) {
        patterns->refuse(pattern, "its key is not a regular expression");
      }
    }
    return rules;
  };
  rank_rules_ = read_rules("rank_pattern", [](const Config& rules, const std::string& key) { return rules.size(key); });
  alpha_rules_ = read_rules(
      "alpha_pattern", [&](const Config& rules, const std::string& key) { return read_alpha(rules, key, alpha_); });
}

double LoraConfig::choose(const std::vector<Rule>& rules, const std::string& module, double fallback) {
  const auto first = std::ranges::find_if(rules, [&](const Rule& rule) { return rule.modules.contains({&module, 1}); });
  return first == rules.end() ? fallback : first->value;
}

int LoraConfig::rank_of(const std::string& module) const {
  return static_cast<int>(choose(rank_rules_, module, rank_));
}

float LoraConfig::scale_of(const std::string& module) const {
  const double rank = rank_of(module);
  return static_cast<float>(choose(alpha_rules_, module, alpha_) / (is_rank_stabilised_ ? std::sqrt(rank) : rank));
}

}  // namespace octavo
