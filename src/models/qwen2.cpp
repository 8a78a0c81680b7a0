// Qwen 1.5, 2 and 2.5: Llama with biases on queries, keys and values.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_qwen2(const Config& config, Builder& builder) {
  require_full_attention(config);
  const RotaryDecoder qwen2 = {
      .vocab_size = 151936,
      .intermediate_size = 22016,
      .max_position_embeddings = 32768,
      .qkv_bias = true,
  };
  build_rotary_decoder(config, qwen2, builder);
}

}  // namespace octavo
