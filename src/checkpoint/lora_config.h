#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/module_names.h"

namespace octavo {

// PEFT's adapter_config.json. Which modules are adapted, the tensors tell.
class LoraConfig {
 public:
  // Throws LoadError, also for any variant of LoRA that is more than a scaled product of two matrices.
  explicit LoraConfig(const std::filesystem::path& file);

  int rank_of(const std::string& module) const;
  float scale_of(const std::string& module) const;

 private:
  struct Rule {
    ModuleNames modules;
    double value;
  };

  static double choose(const std::vector<Rule>& rules, const std::string& module, double fallback);

  int rank_;
  double alpha_;
  bool is_rank_stabilised_;
  std::vector<Rule> rank_rules_;
  std::vector<Rule> alpha_rules_;
};

}  // namespace octavo
