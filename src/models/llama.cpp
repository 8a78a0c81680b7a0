// Llama 2 and 3, and models of their shape such as SmolLM2.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_llama(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({"intermediate_size": 11008, "max_position_embeddings": 2048})");
  const Decoder decoder = read_decoder(config, all_full(config), read_rope(config), builder);
  GatedMlp mlp = read_mlp(config);
  mlp.bias = config.get("mlp_bias", false);
  build_decoder(decoder, read_self_attention(config), mlp, builder);
}

}  // namespace octavo
