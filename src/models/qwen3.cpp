// Qwen3: Llama with a norm on each query and key head.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_qwen3(const Config& config, Builder& builder) {
  require_full_attention(config);
  const bool attention_bias = config.get("attention_bias", false);
  const RotaryDecoder qwen3 = {
      .vocab_size = 151936,
      .intermediate_size = 22016,
      .max_position_embeddings = 32768,
      .head_dim = 128,
      .qkv_bias = attention_bias,
      .output_bias = attention_bias,
      .head_norms = true,
  };
  build_rotary_decoder(config, qwen3, builder);
}

}  // namespace octavo
