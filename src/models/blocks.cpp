#include "models/blocks.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/format.h"

namespace octavo {
namespace {

float read_softcap(const Config& config, std::string_view key) {
  const auto cap = config.find<double>(key);
  if (cap && *cap <= 0) config.refuse(key, "it must be positive, or null");
  return static_cast<float>(cap.value_or(0));
}

}  // namespace

float inverse_root(double value) { return static_cast<float>(1 / std::sqrt(value)); }

OctavoActivationKind read_activation(const Config& config, std::string_view key, const std::string& fallback) {
  const auto name = config.get<std::string>(key, fallback);
  if (name == "silu" || name == "swish") return OCTAVO_SILU;
  if (name == "gelu") return OCTAVO_GELU;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return OCTAVO_GELU_TANH;
  if (name == "relu") return OCTAVO_RELU;
  if (name == "quick_gelu") return OCTAVO_GELU_QUICK;
  config.refuse(key, "the supported activations are silu, gelu, gelu_new, gelu_pytorch_tanh, quick_gelu and relu");
}

AttentionSpec read_plain_heads(const Config& config, std::string_view heads_key, int fallback, int hidden) {
  const int heads = config.size(heads_key, fallback);
  if (hidden % heads != 0) config.refuse(heads_key, format("it must divide the hidden size, {}", hidden));
  const int head_dim = hidden / heads;
  return {.heads = heads, .kv_heads = heads, .head_dim = head_dim, .scale = inverse_root(head_dim)};
}

std::vector<Projection> qkv_projections(const std::string& prefix, const AttentionSpec& spec) {
  const int64_t kv_width = int64_t{spec.kv_heads} * spec.head_dim;
  const Heads kv_heads = {spec.head_dim, true};
  return {{prefix + "q_proj", int64_t{spec.heads} * spec.head_dim, {spec.head_dim}},
          {prefix + "k_proj", kv_width, kv_heads},
          {prefix + "v_proj", kv_width, kv_heads}};
}

Value SelfAttention::operator()(Builder& builder, Value in, const Layer& layer) const {
  const std::string prefix = layer.prefix + "self_attn.";
  AttentionSpec spec = layer.attention;
  spec.module = layer.prefix + "self_attn";
  if (head_norms) {
    spec.query_norm = prefix + "q_norm";
    spec.key_norm = prefix + "k_norm";
  }
  if (sinks) spec.sinks = prefix + "sinks";

  std::vector<Projection> projections = qkv_projections(prefix, spec);
  if (is_fused) projections = fused(prefix + "qkv_proj", std::move(projections));
  std::optional<Value> gate;
  if (gated) {
    Projection gates = projections.front();
    projections.front().stripes = {spec.head_dim, 2, 0};
    gates.stripes = {spec.head_dim, 2, 1};
    gate = builder.column_linear(in, {gates}, {.bias = qkv_bias});
  }
  Value heads = builder.attend(builder.column_linear(in, projections, {.bias = qkv_bias}), spec);
  if (gate) heads = builder.sigmoid_gate(heads, *gate);
  return builder.row_linear(heads, {prefix + "o_proj", in.width}, {.bias = output_bias});
}

SelfAttention read_self_attention(const Config& config, SelfAttention block) {
  block.qkv_bias = block.output_bias = config.get("attention_bias", false);
  return block;
}

Value GatedMlp::operator()(Builder& builder, Value in, const Layer& layer) const {
  const std::string prefix = layer.prefix + "mlp.";
  std::vector<Projection> projections = {{prefix + "gate_proj", inner}, {prefix + "up_proj", inner}};
  if (is_fused) projections = fused(prefix + "gate_up_proj", std::move(projections));
  const Value wide = builder.gate(builder.column_linear(in, projections, {.bias = bias}), activation);
  return builder.row_linear(wide, {prefix + "down_proj", in.width}, {.bias = bias});
}

GatedMlp read_mlp(const Config& config) {
  return {config.size("intermediate_size"), read_activation(config, "hidden_act", "silu")};
}

Value Experts::operator()(Builder& builder, Value in, const Layer& layer) const {
  ExpertsSpec named = spec;
  for (std::string* module : {&named.router, &named.module, &named.shared_module, &named.shared_router}) {
    module->insert(0, layer.prefix);
  }
  return builder.experts(in, named);
}

Experts read_experts(const Config& config, std::string_view count_key, std::string_view inner_key) {
  const int count = config.size(count_key);
  const int inner = config.size(inner_key);
  const int chosen = config.size("num_experts_per_tok");
  if (chosen > count) config.refuse("num_experts_per_tok", format("there are only {} experts", count));
  if (read_activation(config, "hidden_act", "silu") != OCTAVO_SILU) {
    config.refuse("hidden_act", "experts support only silu");
  }
  return {{.router = "mlp.gate", .module = "mlp.experts", .count = count, .chosen = chosen, .inner = inner}};
}

LayerTypes read_qwen_layer_types(const Config& config) {
  const bool may_slide = config.get("use_sliding_window", false);
  const bool slides = may_slide && config.has("sliding_window");
  LayerTypes layers =
      read_layer_types(config, LayerType::kSliding,
                       slides ? full_then_sliding(config, config.get("max_window_layers", 28)) : all_full(config));
  if (!may_slide && layers != all_full(config)) config.refuse("use_sliding_window", "layer_types has sliding layers");
  return layers;
}

Decoder read_gemma_decoder(const Config& config, int period, const RopeConfig& rope, Builder& builder) {
  if (config.get("use_bidirectional_attention", false)) {
    config.refuse("use_bidirectional_attention", "only causal attention is supported");
  }
  LayerTypes layers = read_layer_types(config, LayerType::kSliding, full_every(config, period, LayerType::kSliding));
  Decoder decoder = read_decoder(config, std::move(layers), rope, builder);
  decoder.vocabulary.scale = static_cast<float>(std::sqrt(decoder.vocabulary.width));
  decoder.vocabulary.softcap = read_softcap(config, "final_logit_softcapping");
  decoder.attention.scale = inverse_root(config.size("query_pre_attn_scalar"));
  decoder.attention.softcap = read_softcap(config, "attn_logit_softcapping");
  decoder.norm.offset = 1;
  decoder.norms_after = true;
  return decoder;
}

GatedMlp read_gemma_mlp(const Config& config) {
  return {config.size("intermediate_size"), read_activation(config, "hidden_activation", "gelu_pytorch_tanh")};
}

}  // namespace octavo
