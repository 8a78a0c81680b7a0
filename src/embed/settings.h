#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "engine/options.h"
#include "server/serve.h"

namespace octavo::embed {

struct Settings {
  EngineOptions engine;
  ServerOptions prompts;  // Of which only what shapes prompts is used.
  std::optional<uint64_t> seed;
};

// See Model's constructor.
Settings read_settings(std::string_view options);

}  // namespace octavo::embed
