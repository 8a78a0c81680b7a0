// What several families share.

#pragma once

#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace octavo {

OctavoActivationKind read_activation(const Config& config, std::string_view key, const std::string& fallback);

// Heads that split `hidden` evenly, each with its own keys and values.
AttentionSpec read_plain_heads(const Config& config, std::string_view heads_key, int fallback, int hidden);

// q_proj, k_proj and v_proj under `prefix`, then attention.
Value project_and_attend(Builder& builder, Value in, const std::string& prefix, const AttentionSpec& spec, bool bias);

// Llama's layout: pre-norm layers of rotary attention and a gated MLP. The sizes are the family's
// defaults, which the config overrides.
struct RotaryDecoder {
  int vocab_size = 0;
  int intermediate_size = 0;
  int max_position_embeddings = 0;
  std::optional<int> head_dim;  // Unset, the heads split the hidden size.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
};

void build_rotary_decoder(const Config& config, const RotaryDecoder& family, Builder& builder);

// Refuses a Qwen config in which some layer attends to a window only.
void require_full_attention(const Config& config);

}  // namespace octavo
