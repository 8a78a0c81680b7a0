// Mistral and Ministral: Llama with a sliding window.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_mistral(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "sliding_window": 4096})");
  const LayerTypes layers = read_layer_types(config, LayerType::kSliding, all_sliding(config));
  const Decoder decoder = read_decoder(config, layers, read_rope(config), builder);
  build_decoder(decoder, SelfAttention{}, read_mlp(config), builder);
}

}  // namespace octavo
