// Gemma 3's language model: Gemma 2 with norms on heads, and another RoPE in its sliding layers.

#include "models/blocks.h"
#include "models/families.h"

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

}  // namespace octavo
