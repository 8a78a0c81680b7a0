// gpt-oss: attention sinks, a window in every other layer, and clamped experts that may be in MXFP4.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_gpt_oss(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
      "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "attention_bias": true,
      "max_position_embeddings": 131072, "sliding_window": 128, "rms_norm_eps": 1e-5, "rope_theta": 150000,
      "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                          "original_max_position_embeddings": 4096},
      "num_local_experts": 128, "num_experts_per_tok": 4})");
  const LayerTypes layers = read_layer_types(config, LayerType::kSliding, full_every(config, 2, LayerType::kSliding));
  const Decoder decoder = read_decoder(config, layers, read_rope(config), builder);

  Experts experts =
      read_experts(config, config.has("num_experts") ? "num_experts" : "num_local_experts", "intermediate_size");
  experts.spec.router = "mlp.router";
  experts.spec.interleaved = true;
  experts.spec.made_up_packed = config.has("quantization_config");
  experts.spec.limit = static_cast<float>(config.get("swiglu_limit", 7.0));
  if (experts.spec.limit <= 0) config.refuse("swiglu_limit", "it must be positive");
  build_decoder(decoder, read_self_attention(config, {.sinks = true}), experts, builder);
}

}  // namespace octavo
