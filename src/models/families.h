// A family is a function that describes its forward pass to a Builder. Fields that a config leaves
// out take the defaults of its class in transformers.

#pragma once

#include "checkpoint/config.h"
#include "program/builder.h"

namespace octavo {

using Family = void (*)(const Config& config, Builder& builder);

// Throws LoadError for an architecture or a quantization that is not supported.
Family find_family(const Config& config);

void build_gpt2(const Config& config, Builder& builder);
void build_llama(const Config& config, Builder& builder);
void build_opt(const Config& config, Builder& builder);
void build_qwen2(const Config& config, Builder& builder);
void build_qwen3(const Config& config, Builder& builder);

}  // namespace octavo
