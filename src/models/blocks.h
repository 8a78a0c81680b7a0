// What several families share.

#pragma once

#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "models/decoder.h"
#include "program/builder.h"

namespace octavo {

float inverse_root(double value);

OctavoActivationKind read_activation(const Config& config, std::string_view key, const std::string& fallback);

// Heads that split `hidden` evenly, each with its own keys and values.
AttentionSpec read_plain_heads(const Config& config, std::string_view heads_key, int fallback, int hidden);

// q_proj, k_proj and v_proj under `prefix`.
std::vector<Projection> qkv_projections(const std::string& prefix, const AttentionSpec& spec);

// The Block self_attn.
struct SelfAttention {
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norms = false;
  bool sinks = false;
  bool is_fused = false;  // One qkv_proj.
  bool gated = false;     // q_proj follows each head with the gate of its output.

  Value operator()(Builder& builder, Value in, const Layer& layer) const;
};

// With biases everywhere if attention_bias says so.
SelfAttention read_self_attention(const Config& config, SelfAttention block = {});

// The Block mlp.
struct GatedMlp {
  int inner = 0;
  OctavoActivationKind activation = OCTAVO_SILU;
  bool bias = false;
  bool is_fused = false;  // One gate_up_proj.

  Value operator()(Builder& builder, Value in, const Layer& layer) const;
};

GatedMlp read_mlp(const Config& config);

// A Block of experts. The spec's modules are named from the layer on.
struct Experts {
  ExpertsSpec spec;

  Value operator()(Builder& builder, Value in, const Layer& layer) const;
};

// Experts with SiLU, as mlp.gate and mlp.experts.
Experts read_experts(const Config& config, std::string_view count_key, std::string_view inner_key);

// Of Qwen 2 and 3: use_sliding_window, max_window_layers and layer_types.
LayerTypes read_qwen_layer_types(const Config& config);

// Of Gemma 2 and 3, whose norms add 1 to their weights and follow each block too.
Decoder read_gemma_decoder(const Config& config, int period, const RopeConfig& rope, Builder& builder);
GatedMlp read_gemma_mlp(const Config& config);

}  // namespace octavo
