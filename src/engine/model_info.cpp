#include "engine/model_info.h"

#include "base/error.h"
#include "checkpoint/config.h"
#include "engine/validation.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

void read_generation_config(const Config& model_config, const Tokenizer* tokenizer, ModelInfo& info) {
  const std::filesystem::path file = info.folder / "generation_config.json";
  const bool has_file = std::filesystem::exists(file);
  const Config config = has_file ? Config::load(file) : model_config;

  info.eos_tokens = config.get("eos_token_id", model_config.get<std::vector<int>>("eos_token_id", {}));
  if (tokenizer != nullptr && tokenizer->eos_token()) info.eos_tokens.push_back(*tokenizer->eos_token());
  std::erase_if(info.eos_tokens, [&](TokenId token) { return token < 0 || token >= info.vocab_size; });
  if (!has_file) return;

  // The fields that vLLM takes. Like vLLM, this pays no heed to do_sample.
  SamplingParams& defaults = info.sampling_defaults;
  defaults.temperature = config.get("temperature", defaults.temperature);
  defaults.top_k = config.get("top_k", defaults.top_k);
  defaults.top_p = config.get("top_p", defaults.top_p);
  defaults.min_p = config.get("min_p", defaults.min_p);
  defaults.repetition_penalty = config.get("repetition_penalty", defaults.repetition_penalty);
  if (config.has("max_new_tokens")) defaults.max_tokens = config.size("max_new_tokens");
  try {
    check_params(defaults, info);
  } catch (const InvalidArgument& error) {
    throw LoadError("{}: {}", file.string(), error.what());
  }
}

}  // namespace octavo
