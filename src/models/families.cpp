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
  EncoderFamily build_encoder = nullptr;
  bool overflows_float16 = false;
};

constexpr auto kFamilies = std::to_array<Entry>({
    {.model_type = "gemma2", .build = build_gemma2, .overflows_float16 = true},
    {.model_type = "gemma3", .build = build_gemma3, .build_encoder = build_gemma3_encoder, .overflows_float16 = true},
    {.model_type = "gemma3_text", .build = build_gemma3, .overflows_float16 = true},
    {"gpt2", build_gpt2},
    {"gpt_oss", build_gpt_oss},
    {"idefics3", build_idefics3, build_idefics3_encoder},
    {"llama", build_llama},
    {"llava", build_llava, build_llava_encoder},
    {"llava_next", build_llava, build_llava_encoder},
    {"ministral", build_mistral},
    {"mistral", build_mistral},
    {"mixtral", build_mixtral},
    {"opt", build_opt},
    {"phi3", build_phi3},
    {"qwen2", build_qwen2},
    {"qwen3", build_qwen3},
    {"qwen3_5", build_qwen3_5},
    {"qwen3_5_moe", build_qwen3_5_moe},
    {"qwen3_5_moe_text", build_qwen3_5_moe},
    {"qwen3_5_text", build_qwen3_5},
    {"qwen3_moe", build_qwen3_moe},
    {"smolvlm", build_idefics3, build_idefics3_encoder},
});

const Entry& find_entry(const Config& config) {
  const auto model_type = config.get<std::string>("model_type");
  const auto* entry = std::ranges::find(kFamilies, model_type, &Entry::model_type);
  if (entry == kFamilies.end()) {
    config.refuse("model_type", format("the supported ones are {}", join(kFamilies, ", ", &Entry::model_type)));
  }
  return *entry;
}

// A bare "...Model" counts, because its head may be tied to its embedding.
bool generates_text(const std::string& architecture) {
  return architecture.ends_with("ForCausalLM") || architecture.ends_with("ForConditionalGeneration") ||
         architecture.ends_with("Model");
}

}  // namespace

Family find_family(const Config& config) {
  const Entry& entry = find_entry(config);
  const auto architectures = config.get<std::vector<std::string>>("architectures", {});
  if (!architectures.empty() && std::ranges::none_of(architectures, generates_text)) {
    config.refuse("architectures", "only models that generate text are supported");
  }
  return entry.build;
}

EncoderFamily find_encoder(const Config& config) { return find_entry(config).build_encoder; }

bool overflows_float16(const Config& config) {
  const Entry& entry = find_entry(config);
  const std::optional<Config> text = entry.build_encoder != nullptr ? config.child("text_config") : std::nullopt;
  return entry.overflows_float16 || (text && text->has("model_type") && find_entry(*text).overflows_float16);
}

}  // namespace octavo
