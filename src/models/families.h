// A family is a function that describes its forward pass to a Builder. Fields that a config leaves
// out take the defaults of its class in transformers.

#pragma once

#include "checkpoint/config.h"
#include "program/builder.h"

namespace octavo {

using Family = void (*)(const Config& config, Builder& builder);
// For a language model whose embeddings are `width` wide.
using EncoderFamily = void (*)(const Config& config, int width, Builder& builder);

// Throws LoadError for an architecture that is not supported.
Family find_family(const Config& config);

// Null if the family's images are not supported, or it has none. Throws as find_family does.
EncoderFamily find_encoder(const Config& config);

// Whether the family's values outgrow float16. Throws as find_family does.
bool overflows_float16(const Config& config);

void build_gemma2(const Config& given, Builder& builder);
void build_gemma3(const Config& given, Builder& builder);
void build_gemma3_encoder(const Config& given, int width, Builder& builder);
void build_gpt2(const Config& config, Builder& builder);
void build_gpt_oss(const Config& given, Builder& builder);
void build_idefics3(const Config& given, Builder& builder);
void build_idefics3_encoder(const Config& given, int width, Builder& builder);
void build_llama(const Config& given, Builder& builder);
void build_llava(const Config& config, Builder& builder);
void build_llava_encoder(const Config& given, int width, Builder& builder);
void build_mistral(const Config& given, Builder& builder);
void build_mixtral(const Config& given, Builder& builder);
void build_opt(const Config& config, Builder& builder);
void build_phi3(const Config& given, Builder& builder);
void build_qwen2(const Config& given, Builder& builder);
void build_qwen3(const Config& given, Builder& builder);
void build_qwen3_5(const Config& given, Builder& builder);
void build_qwen3_5_moe(const Config& given, Builder& builder);
void build_qwen3_moe(const Config& given, Builder& builder);

}  // namespace octavo
