// Qwen3 with experts in some layers or in all.

#include <algorithm>

#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_qwen3_moe(const Config& given, Builder& builder) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
      "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768})");
  // Unlike the dense model, it pays no heed to max_window_layers.
  const LayerTypes layers = config.get("use_sliding_window", false) ? all_sliding(config) : all_full(config);
  const Decoder decoder = read_decoder(config, layers, read_rope(config), builder);

  const std::string_view count_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  const auto dense_layers = config.get<std::vector<int>>("mlp_only_layers", {});
  const int period = config.size("decoder_sparse_step", 1);
  const auto feed_forward = [&](Builder& /*builder*/, Value in, const Layer& layer) {
    const bool is_dense = config.get<int>(count_key) == 0 || (layer.index + 1) % period != 0 ||
                          std::ranges::find(dense_layers, layer.index) != dense_layers.end();
    if (is_dense) return read_mlp(config)(builder, in, layer);
    Experts experts = read_experts(config, count_key, "moe_intermediate_size");
    experts.spec.renormalise = config.get("norm_topk_prob", false);
    return experts(builder, in, layer);
  };
  build_decoder(decoder, read_self_attention(config, {.head_norms = true}), feed_forward, builder);
}

}  // namespace octavo
