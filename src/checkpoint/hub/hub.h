#pragma once

#include <filesystem>
#include <string>

namespace octavo {

struct HubRequest {
  std::string model;     // A folder, or an id such as "openai-community/gpt2".
  std::string revision;  // A branch, tag or commit; empty for main.
  bool weights = true;
  bool tokenizer = true;
  // If not empty, these take the place of the environment's.
  std::string cache;
  std::string token;
};

// The folder that holds the model's files, downloaded if need be into the cache that the Hugging
// Face libraries use, under the same HF_* variables. Throws LoadError.
std::filesystem::path locate_model(const HubRequest& request);

// Likewise for a LoRA adapter, which `model` names. The folder has adapter_config.json, and
// adapter_model.safetensors or else adapter_model.bin. `weights` and `tokenizer` are not read.
std::filesystem::path locate_adapter(const HubRequest& request);

}  // namespace octavo
