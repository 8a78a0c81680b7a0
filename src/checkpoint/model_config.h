#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/config.h"

namespace octavo {

// The flags that change a config. The strings are JSON objects.
struct ConfigOverrides {
  std::string hf_overrides = "{}";
  std::string rope_scaling = "{}";
  std::optional<double> rope_theta;
};

// Reads a config.json and overrides it as vLLM does: a field replaces the file's, but `text_config`
// is merged at every depth. A multimodal config and its `text_config` then agree on the dtype, the
// end of text and whether the head is tied, wherever those were given. Throws LoadError.
Config load_model_config(const std::filesystem::path& file, const ConfigOverrides& overrides);

}  // namespace octavo
