// Gemma 2: every other layer slides, and scores and logits are capped.

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_gemma2(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
      "max_position_embeddings": 8192, "sliding_window": 4096, "tie_word_embeddings": true,
      "attn_logit_softcapping": 50, "final_logit_softcapping": 30})");
  const Decoder decoder = read_gemma_decoder(config, 2, read_rope(config), builder);
  build_decoder(decoder, read_self_attention(config), read_gemma_mlp(config), builder);
}

}  // namespace octavo
