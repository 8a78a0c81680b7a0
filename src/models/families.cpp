#include "models/families.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/join.h"

namespace octavo {
namespace {

struct Entry {
  std::string_view model_type;
  Family build;
};

constexpr std::array kFamilies = {
    Entry{"gpt2", build_gpt2},   Entry{"llama", build_llama}, Entry{"opt", build_opt},
    Entry{"qwen2", build_qwen2}, Entry{"qwen3", build_qwen3},
};

// A bare "...Model" counts, because its head may be tied to its embedding.
bool generates_text(const std::string& architecture) {
  return architecture.ends_with("ForCausalLM") || architecture.ends_with("Model");
}

}  // namespace

Family find_family(const Config& config) {
  const auto model_type = config.get<std::string>("model_type");
  const auto* entry = std::ranges::find(kFamilies, model_type, &Entry::model_type);
  if (entry == kFamilies.end()) {
    config.refuse("model_type", format("the supported ones are {}", join(kFamilies, ", ", &Entry::model_type)));
  }
  const auto architectures = config.get<std::vector<std::string>>("architectures", {});
  if (!architectures.empty() && std::ranges::none_of(architectures, generates_text)) {
    config.refuse("architectures", "only models that generate text are supported");
  }
  if (const auto quantization = config.child("quantization_config")) {
    quantization->refuse("quant_method", "quantized checkpoints are not supported");
  }
  return entry->build;
}

}  // namespace octavo
