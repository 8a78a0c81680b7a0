// Qwen3.5's language model, dense or with experts: gated DeltaNet, with gated attention in every
// fourth layer. For text, its multimodal RoPE is the plain one.

#include <vector>

#include "base/format.h"
#include "models/blocks.h"
#include "models/families.h"

namespace octavo {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 248320, "num_attention_heads": 16, "head_dim": 256, "partial_rotary_factor": 0.25,
    "max_position_embeddings": 32768})";

DeltaRuleSpec read_delta_rule(const Config& config, const NormSpec& norm) {
  DeltaRuleSpec spec = {
      .key_heads = config.size("linear_num_key_heads", 16),
      .key_dim = config.size("linear_key_head_dim", 128),
      .value_heads = config.size("linear_num_value_heads", 32),
      .value_dim = config.size("linear_value_head_dim", 128),
      .taps = config.size("linear_conv_kernel_dim", 4),
      .norm_epsilon = norm.epsilon,
  };
  if (spec.value_heads % spec.key_heads != 0) {
    config.refuse("linear_num_key_heads", format("it must divide the {} value heads", spec.value_heads));
  }
  if (read_activation(config, "hidden_act", "silu") != OCTAVO_SILU) {
    config.refuse("hidden_act", "DeltaNet supports only silu");
  }
  return spec;
}

Value delta_net(Builder& builder, Value in, const std::string& module, DeltaRuleSpec spec) {
  // So that each row starts on 16 bytes.
  constexpr LinearSpec kPadded = {.multiple = 8};
  const Projection keys = {"", int64_t{spec.key_heads} * spec.key_dim, {spec.key_dim, true}};
  const Projection values = {"", int64_t{spec.value_heads} * spec.value_dim, {spec.value_dim}};
  const std::string prefix = module + ".in_proj_";
  std::vector<Projection> projections = fused(prefix + "qkv", {keys, keys, values});
  projections.push_back({prefix + "z", values.width, values.heads});
  for (const char* name : {"b", "a"}) projections.push_back({prefix + name, spec.value_heads, {1}});
  const Value inputs = builder.column_linear(in, projections, kPadded);
  spec.module = module;
  return builder.row_linear(builder.delta_rule(inputs, spec), {module + ".out_proj", in.width});
}

void build(const Config& config, const Block& feed_forward, Builder& builder) {
  if (!config.get("attn_output_gate", true)) config.refuse("attn_output_gate", "this family's attention is gated");
  builder.weights().allow_unused("visual");
  builder.weights().allow_unused("mtp");  // A draft model.

  const LayerTypes usual = full_every(config, config.size("full_attention_interval", 4), LayerType::kLinear);
  const LayerTypes layers = read_layer_types(config, LayerType::kLinear, usual);
  Decoder decoder = read_decoder(config, layers, read_partial_rope(config), builder);
  decoder.norm.offset = 1;
  const SelfAttention attention = read_self_attention(config, {.head_norms = true, .gated = true});
  const DeltaRuleSpec delta_rule = read_delta_rule(config, decoder.norm);
  const auto mix_tokens = [&](Builder& /*builder*/, Value in, const Layer& layer) {
    if (layer.type == LayerType::kFull) return attention(builder, in, layer);
    return delta_net(builder, in, layer.prefix + "linear_attn", delta_rule);
  };
  build_decoder(decoder, mix_tokens, feed_forward, builder);
}

}  // namespace

void build_qwen3_5(const Config& given, Builder& builder) {
  const Config config = language_model(given, builder).with_defaults(kDefaults).with_defaults(R"({
      "intermediate_size": 12288, "num_key_value_heads": 4})");
  build(config, read_mlp(config), builder);
}

void build_qwen3_5_moe(const Config& given, Builder& builder) {
  const Config config = language_model(given, builder).with_defaults(kDefaults).with_defaults(R"({
      "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256,
      "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})");
  Experts experts = read_experts(config, "num_experts", "moe_intermediate_size");
  const int shared_inner = config.size("shared_expert_intermediate_size");
  if (shared_inner % experts.spec.inner != 0) {
    config.refuse("shared_expert_intermediate_size", "only multiples of moe_intermediate_size are supported");
  }
  experts.spec.shared = shared_inner / experts.spec.inner;
  experts.spec.shared_module = "mlp.shared_expert";
  experts.spec.shared_router = "mlp.shared_expert_gate";
  build(config, experts, builder);
}

}  // namespace octavo
