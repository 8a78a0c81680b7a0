// Qwen3: Llama with a norm on each query and key head.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_qwen3(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
      "max_position_embeddings": 32768, "sliding_window": 4096})");
  const Decoder decoder = read_decoder(config, read_qwen_layer_types(config), read_rope(config), builder);
  build_decoder(decoder, read_self_attention(config, {.head_norms = true}), read_mlp(config), builder);
}

}  // namespace octavo
