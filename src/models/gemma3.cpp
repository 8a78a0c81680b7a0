// Gemma 3: Gemma 2 with norms on heads, and another RoPE in its sliding layers. Its images are SigLIP's patches,
// pooled.

#include <cmath>

#include "base/format.h"
#include "models/blocks.h"
#include "models/families.h"
#include "models/vision.h"

namespace octavo {

void build_gemma3(const Config& given, Builder& builder) {
  const Config config = language_model(given, builder).with_defaults(R"({
      "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
      "max_position_embeddings": 131072, "sliding_window": 4096, "tie_word_embeddings": true, "rope_theta": 1e6})");
  // No published model sets these, and vLLM applies them where transformers does not.
  if (config.has("attn_logit_softcapping")) config.refuse("attn_logit_softcapping", "Gemma 3 has none");
  if (config.has("final_logit_softcapping") && given.has("text_config")) {
    config.refuse("final_logit_softcapping", "multimodal Gemma 3 has none");
  }
  builder.weights().allow_unused("vision_tower");
  builder.weights().allow_unused("multi_modal_projector");

  RopeConfig rope = read_full_layers_rope(config);
  rope.extends_context = false;
  Decoder decoder = read_gemma_decoder(config, config.size("sliding_window_pattern", 6), rope, builder);
  decoder.sliding_rope = make_rope(read_sliding_layers_rope(config), decoder.attention.head_dim, decoder.context);
  build_decoder(decoder, read_self_attention(config, {.head_norms = true}), read_gemma_mlp(config), builder);
}

void build_gemma3_encoder(const Config& given, int width, Builder& builder) {
  const Config config = given.with_defaults(R"({"vision_config": {}})");
  VisionTower tower = find_vision_tower(config.child("vision_config").value(), false, builder);
  const int count = config.size("mm_tokens_per_image", 256), grid = tower.patches.grid();
  const auto side = static_cast<int>(std::sqrt(count));
  if (side * side != count || grid % side != 0) {
    config.refuse("mm_tokens_per_image", format("it must be a square whose side divides the {} patches of one", grid));
  }
  tower.patches.merged_side = grid / side;

  Residual pooled = {builder.merge_patches(build_vision_tower(tower, builder), true)};
  const Value x =
      builder.norm(pooled, "multi_modal_projector.mm_soft_emb_norm", {.epsilon = tower.norm.epsilon, .offset = 1});
  builder.give_features(builder.project(x, "multi_modal_projector.mm_input_projection_weight", width),
                        {.count = count, .are_mutual = true});
}

}  // namespace octavo
