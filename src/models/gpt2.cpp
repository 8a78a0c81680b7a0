#include "base/format.h"
#include "models/blocks.h"
#include "models/families.h"

namespace octavo {

void build_gpt2(const Config& config, Builder& builder) {
  // transformers reads each size under either name.
  const auto either = [&](std::string_view usual, std::string_view own) { return config.has(usual) ? usual : own; };
  const int hidden = config.size(either("hidden_size", "n_embd"), 768);
  const int layers = config.size(either("num_hidden_layers", "n_layer"), 12);
  const int positions = config.size(either("max_position_embeddings", "n_positions"), 1024);
  const int64_t inner = config.has("n_inner") ? config.size("n_inner") : int64_t{4} * hidden;
  const Vocabulary vocabulary = {"transformer.wte", "lm_head", config.size("vocab_size", 50257), hidden,
                                 config.get("tie_word_embeddings", true)};
  const NormSpec norm = {OCTAVO_NORM_LAYER, static_cast<float>(config.get("layer_norm_epsilon", 1e-5))};
  const OctavoActivationKind activation = read_activation(config, "activation_function", "gelu_new");
  const LinearSpec conv1d = {.bias = true, .transposed = true};
  AttentionSpec attention = read_plain_heads(config, either("num_attention_heads", "n_head"), 12, hidden);
  const float scale = config.get("scale_attn_weights", true) ? attention.scale : 1;
  const bool scale_by_depth = config.get("scale_attn_by_inverse_layer_idx", false);

  builder.choose_context(positions, positions);
  builder.weights().allow_missing_prefix("transformer.");
  builder.weights().allow_unused("attn.bias");  // The causal mask.
  builder.weights().allow_unused("attn.masked_bias");

  Residual stream = {builder.add_positions(builder.embed(vocabulary), "transformer.wpe", 0, positions)};
  for (int index = 0; index < layers; ++index) {
    const std::string layer = format("transformer.h.{}.", index);
    attention.module = layer + "attn";
    attention.scale = scale_by_depth ? scale / static_cast<float>(index + 1) : scale;

    Value x = builder.norm(stream, layer + "ln_1", norm);
    x = builder.column_linear(x, fused(layer + "attn.c_attn", qkv_projections("", attention)), conv1d);
    x = builder.attend(x, attention);
    stream.add(builder.row_linear(x, {layer + "attn.c_proj", hidden}, conv1d));

    x = builder.norm(stream, layer + "ln_2", norm);
    x = builder.activate(builder.column_linear(x, {{layer + "mlp.c_fc", inner}}, conv1d), activation);
    stream.add(builder.row_linear(x, {layer + "mlp.c_proj", hidden}, conv1d));
  }
  builder.predict(builder.norm(stream, "transformer.ln_f", norm), vocabulary);
}

}  // namespace octavo
