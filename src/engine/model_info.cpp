#include "engine/model_info.h"

#include "base/error.h"
#include "checkpoint/config.h"
#include "engine/validation.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {
namespace {

constexpr const char* kFileName = "generation_config.json";

// The fields that vLLM takes. Like vLLM, this pays no heed to do_sample.
void take_defaults(const Config& config, const std::string& origin, ModelInfo& info) {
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
    throw LoadError("{}: {}", origin, error.what());
  }
}

}  // namespace

void read_generation_config(const EngineOptions& options, const Config& model_config, const Tokenizer* tokenizer,
                            ModelInfo& info) {
  const std::filesystem::path file = info.folder / kFileName;
  const bool has_file = std::filesystem::exists(file);
  const Config config = has_file ? Config::load(file) : model_config;

  info.eos_tokens = config.get("eos_token_id", model_config.get<std::vector<int>>("eos_token_id", {}));
  if (tokenizer != nullptr && tokenizer->eos_token()) info.eos_tokens.push_back(*tokenizer->eos_token());
  std::erase_if(info.eos_tokens, [&](TokenId token) { return token < 0 || token >= info.vocab_size; });

  if (options.generation_config == "auto") {
    if (has_file) take_defaults(config, file, info);
  } else if (options.generation_config != "vllm") {
    const std::filesystem::path other = std::filesystem::path(options.generation_config) / kFileName;
    take_defaults(Config::load(other), other, info);
  }
  const std::string flag = "--override-generation-config";
  take_defaults(Config::parse(options.override_generation_config, flag), flag, info);
}

}  // namespace octavo
