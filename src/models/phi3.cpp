// Phi-3, 3.5 and 4: Llama with fused projections and LongRoPE.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_phi3(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
      "max_position_embeddings": 4096, "original_max_position_embeddings": 4096})");
  RopeConfig rope = read_partial_rope(config);
  if (rope.type == "su" || rope.type == "yarn") rope.type = "longrope";  // Its names in the first checkpoints.
  const Decoder decoder = read_decoder(config, all_sliding(config), rope, builder);
  GatedMlp mlp = read_mlp(config);
  // GPTQModel splits the MLP's in two.
  const std::string gate = "model.layers.0.mlp.gate_proj";
  mlp.is_fused = !builder.weights().has(gate + ".qweight") && !builder.weights().has(gate + ".weight");
  build_decoder(decoder, SelfAttention{.is_fused = true}, mlp, builder);
}

}  // namespace octavo
