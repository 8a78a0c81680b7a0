// Mixtral: Mistral with experts.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_mixtral(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
      "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2})");
  const Decoder decoder = read_decoder(config, all_sliding(config), read_rope(config), builder);
  Experts experts =
      read_experts(config, config.has("num_experts") ? "num_experts" : "num_local_experts", "intermediate_size");
  // Only transformers 5 calls the block mlp.
  if (!builder.weights().has("model.layers.0.mlp.gate.weight")) {
    experts.spec.router = "block_sparse_moe.gate";
    experts.spec.module = "block_sparse_moe.experts";
  }
  // llm-compressor names the projections as other families do.
  const std::string first = "model.layers.0." + experts.spec.module + ".0.up_proj.weight";
  if (!builder.weights().has(first) && !builder.weights().has(first + "_packed")) {
    experts.spec.projections = {"w1", "w3", "w2"};
  }
  build_decoder(decoder, SelfAttention{}, experts, builder);
}

}  // namespace octavo
