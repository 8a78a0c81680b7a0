#include "models/blocks.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/format.h"
#include "models/rope.h"

namespace octavo {
namespace {

constexpr int kDefaultLayers = 32;
constexpr int kMaxHeadDim = 4096;

float usual_scale(int head_dim) { return static_cast<float>(1 / std::sqrt(static_cast<double>(head_dim))); }

AttentionSpec read_grouped_heads(const Config& config, std::optional<int> default_head_dim, int hidden) {
  const int heads = config.size("num_attention_heads", 32);
  const int kv_heads = config.size("num_key_value_heads", heads);
  const int head_dim = config.size("head_dim", default_head_dim.value_or(std::max(1, hidden / heads)));
  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", format("it must divide the {} heads", heads));
  if (head_dim % 2 != 0 || head_dim > kMaxHeadDim) {
    config.refuse(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  format("heads of size {} cannot be rotated", head_dim));
  }
  return {.heads = heads, .kv_heads = kv_heads, .head_dim = head_dim, .scale = usual_scale(head_dim)};
}

}  // namespace

OctavoActivationKind read_activation(const Config& config, std::string_view key, const std::string& fallback) {
  const auto name = config.get<std::string>(key, fallback);
  if (name == "silu" || name == "swish") return OCTAVO_SILU;
  if (name == "gelu") return OCTAVO_GELU;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return OCTAVO_GELU_TANH;
  if (name == "relu") return OCTAVO_RELU;
  config.refuse(key, "the supported activations are silu, gelu, gelu_new, gelu_pytorch_tanh and relu");
}

AttentionSpec read_plain_heads(const Config& config, std::string_view heads_key, int fallback, int hidden) {
  const int heads = config.size(heads_key, fallback);
  if (hidden % heads != 0) config.refuse(heads_key, format("it must divide the hidden size, {}", hidden));
  return {.heads = heads, .kv_heads = heads, .head_dim = hidden / heads, .scale = usual_scale(hidden / heads)};
}

Value project_and_attend(Builder& builder, Value in, const std::string& prefix, const AttentionSpec& spec, bool bias) {
  const int64_t query_width = int64_t{spec.heads} * spec.head_dim;
  const int64_t kv_width = int64_t{spec.kv_heads} * spec.head_dim;
  const Value qkv = builder.column_linear(
      in, {{prefix + "q_proj", query_width}, {prefix + "k_proj", kv_width}, {prefix + "v_proj", kv_width}},
      {.bias = bias});
  return builder.attend(qkv, spec);
}

void build_rotary_decoder(const Config& config, const RotaryDecoder& family, Builder& builder) {
  const int hidden = config.size("hidden_size", 4096);
  const int inner = config.size("intermediate_size", family.intermediate_size);
  const int layers = config.size("num_hidden_layers", kDefaultLayers);
  const Vocabulary vocabulary = {"model.embed_tokens", "lm_head", config.size("vocab_size", family.vocab_size), hidden,
                                 config.get("tie_word_embeddings", false)};
  const NormSpec norm = {OCTAVO_NORM_RMS, static_cast<float>(config.get("rms_norm_eps", 1e-6))};
  const OctavoActivationKind activation = read_activation(config, "hidden_act", "silu");
  AttentionSpec attention = read_grouped_heads(config, family.head_dim, hidden);
  attention.rope = read_rope(config, attention.head_dim, family.max_position_embeddings, builder);
  attention.norm_epsilon = norm.epsilon;

  builder.weights().allow_missing_prefix("model.");
  builder.weights().allow_unused("rotary_emb.inv_freq");

  Residual stream = {builder.embed(vocabulary)};
  for (int index = 0; index < layers; ++index) {
    const std::string layer = format("model.layers.{}.", index);
    if (family.head_norms) {
      attention.query_norm = layer + "self_attn.q_norm";
      attention.key_norm = layer + "self_attn.k_norm";
    }
    Value x = builder.norm(stream, layer + "input_layernorm", norm);
    x = project_and_attend(builder, x, layer + "self_attn.", attention, family.qkv_bias);
    stream.add(builder.row_linear(x, {layer + "self_attn.o_proj", hidden}, {.bias = family.output_bias}));

    x = builder.norm(stream, layer + "post_attention_layernorm", norm);
    x = builder.column_linear(x, {{layer + "mlp.gate_proj", inner}, {layer + "mlp.up_proj", inner}},
                              {.bias = family.mlp_bias});
    x = builder.gate(x, activation);
    stream.add(builder.row_linear(x, {layer + "mlp.down_proj", hidden}, {.bias = family.mlp_bias}));
  }
  builder.predict(builder.norm(stream, "model.norm", norm), vocabulary);
}

void require_full_attention(const Config& config) {
  constexpr std::string_view kReason = "sliding-window attention is not supported";
  if (const auto types = config.find<std::vector<std::string>>("layer_types")) {
    if (std::ranges::count(*types, "full_attention") != std::ssize(*types)) config.refuse("layer_types", kReason);
  } else if (config.get("use_sliding_window", false) &&
             config.get("max_window_layers", 28) < config.size("num_hidden_layers", kDefaultLayers)) {
    config.refuse("use_sliding_window", kReason);
  }
}

}  // namespace octavo
