// OPT. The 350M size alone normalises after each block, and has narrower embeddings.

#include "base/format.h"
#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_opt(const Config& config, Builder& builder) {
  constexpr int kPositionOffset = 2;
  const int hidden = config.size("hidden_size", 768);
  const int inner = config.size("ffn_dim", 3072);
  const int layers = config.size("num_hidden_layers", 12);
  const int positions = config.size("max_position_embeddings", 2048);
  const Vocabulary vocabulary = {"model.decoder.embed_tokens", "lm_head", config.size("vocab_size", 50272),
                                 config.size("word_embed_proj_dim", hidden), config.get("tie_word_embeddings", true)};
  const NormSpec norm = {OCTAVO_NORM_LAYER, 1e-5F, config.get("layer_norm_elementwise_affine", true)};
  const OctavoActivationKind activation = read_activation(config, "activation_function", "relu");
  AttentionSpec attention = read_plain_heads(config, "num_attention_heads", 12, hidden);
  const LinearSpec linear = {.bias = config.get("enable_bias", true)};
  const bool norm_first = config.get("do_layer_norm_before", true);
  if (norm_first && config.get("_remove_final_layer_norm", false)) {
    config.refuse("_remove_final_layer_norm", "a model that normalises before its blocks needs a final norm");
  }

  builder.choose_context(positions, positions);
  builder.weights().allow_missing_prefix("model.");
  builder.weights().allow_unused("decoder.version");

  Value x = builder.embed(vocabulary);
  if (vocabulary.width != hidden) x = builder.row_linear(x, {"model.decoder.project_in", hidden});
  Residual stream = {builder.add_positions(x, "model.decoder.embed_positions", kPositionOffset, positions)};
  const auto add_block = [&](const std::string& norm_module, const auto& block) {
    stream.add(block(norm_first ? builder.norm(stream, norm_module, norm) : stream.sum));
    if (!norm_first) stream = {builder.norm(stream, norm_module, norm)};
  };
  for (int index = 0; index < layers; ++index) {
    const std::string layer = format("model.decoder.layers.{}.", index);
    attention.module = layer + "self_attn";
    add_block(layer + "self_attn_layer_norm", [&](Value in) {
      const Value qkv = builder.column_linear(in, qkv_projections(layer + "self_attn.", attention), linear);
      return builder.row_linear(builder.attend(qkv, attention), {layer + "self_attn.out_proj", hidden}, linear);
    });
    add_block(layer + "final_layer_norm", [&](Value in) {
      const Value wide = builder.activate(builder.column_linear(in, {{layer + "fc1", inner}}, linear), activation);
      return builder.row_linear(wide, {layer + "fc2", hidden}, linear);
    });
  }
  x = norm_first ? builder.norm(stream, "model.decoder.final_layer_norm", norm) : stream.sum;
  if (vocabulary.width != hidden) x = builder.row_linear(x, {"model.decoder.project_out", vocabulary.width});
  builder.predict(x, vocabulary);
}

}  // namespace octavo
