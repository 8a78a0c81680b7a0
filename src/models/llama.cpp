// Llama 2 and 3, and models of their shape such as SmolLM2.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_llama(const Config& config, Builder& builder) {
  const bool attention_bias = config.get("attention_bias", false);
  const RotaryDecoder llama = {
      .vocab_size = 32000,
      .intermediate_size = 11008,
      .max_position_embeddings = 2048,
      .qkv_bias = attention_bias,
      .output_bias = attention_bias,
      .mlp_bias = config.get("mlp_bias", false),
  };
  build_rotary_decoder(config, llama, builder);
}

}  // namespace octavo
