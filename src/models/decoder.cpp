#include "models/decoder.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "models/blocks.h"

namespace octavo {
namespace {

constexpr int kMaxLayers = 4096;
constexpr int kMaxHeadDim = 4096;

int count_layers(const Config& config) {
  const int count = config.size("num_hidden_layers", 32);
  if (count > kMaxLayers) config.refuse("num_hidden_layers", "that is impossibly many layers");
  return count;
}

AttentionSpec read_grouped_heads(const Config& config, int hidden) {
  const int heads = config.size("num_attention_heads", 32);
  const int kv_heads = config.size("num_key_value_heads", heads);
  const int head_dim = config.size("head_dim", std::max(1, hidden / heads));
  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", format("it must divide the {} heads", heads));
  if (head_dim % 2 != 0 || head_dim > kMaxHeadDim) {
    config.refuse(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  format("heads of size {} cannot be rotated", head_dim));
  }
  return {.heads = heads, .kv_heads = kv_heads, .head_dim = head_dim, .scale = inverse_root(head_dim)};
}

Layer describe_layer(const Decoder& decoder, int index) {
  Layer layer = {index, decoder.layers[index], format("model.layers.{}.", index), decoder.attention};
  layer.attention.norm = decoder.norm;
  if (layer.type == LayerType::kSliding) {
    layer.attention.window = decoder.window;
    if (decoder.sliding_rope) layer.attention.rope = decoder.sliding_rope;
  }
  return layer;
}

}  // namespace

LayerTypes full_then_sliding(const Config& config, int count) {
  LayerTypes layers(count_layers(config), LayerType::kSliding);
  std::fill_n(layers.begin(), std::clamp<int64_t>(count, 0, std::ssize(layers)), LayerType::kFull);
  return layers;
}

LayerTypes all_full(const Config& config) { return full_then_sliding(config, kMaxLayers); }

LayerTypes all_sliding(const Config& config) {
  return config.has("sliding_window") ? full_then_sliding(config, 0) : all_full(config);
}

LayerTypes full_every(const Config& config, int period, LayerType other) {
  LayerTypes layers(count_layers(config), other);
  for (size_t index = period - 1; index < layers.size(); index += period) layers[index] = LayerType::kFull;
  return layers;
}

LayerTypes read_layer_types(const Config& config, LayerType other, LayerTypes fallback) {
  const auto names = config.find<std::vector<std::string>>("layer_types");
  if (!names) return fallback;
  // More are left over when num_hidden_layers is overridden.
  if (names->size() < fallback.size()) config.refuse("layer_types", format("there are {} layers", fallback.size()));
  const std::string_view other_name = other == LayerType::kSliding ? "sliding_attention" : "linear_attention";
  LayerTypes layers;
  for (const std::string& name : *names) {
    if (name != "full_attention" && name != other_name) {
      config.refuse("layer_types", format("this family has only full_attention and {}", other_name));
    }
    layers.push_back(name == other_name ? other : LayerType::kFull);
  }
  layers.resize(fallback.size());
  return layers;
}

Decoder read_decoder(const Config& config, LayerTypes layers, const RopeConfig& rope, Builder& builder) {
  const int hidden = config.size("hidden_size", 4096);
  const bool slides = std::ranges::find(layers, LayerType::kSliding) != layers.end();
  if (slides && !config.has("sliding_window")) config.refuse("sliding_window", "the sliding layers need one");
  // Field by field: if a later initialiser throws, g++ 12 destroys a nested aggregate twice.
  Decoder decoder = {.layers = std::move(layers)};
  decoder.vocabulary = {"model.embed_tokens", "lm_head", config.size("vocab_size", 32000), hidden,
                        config.get("tie_word_embeddings", false)};
  decoder.norm = {OCTAVO_NORM_RMS, static_cast<float>(config.get("rms_norm_eps", 1e-6))};
  decoder.attention = read_grouped_heads(config, hidden);
  decoder.window = slides ? config.size("sliding_window") : 0;
  const Context context = context_of(rope);
  decoder.context = builder.choose_context(context.usual, context.most, decoder.window);
  decoder.attention.rope = make_rope(rope, decoder.attention.head_dim, decoder.context);
  return decoder;
}

void build_decoder(const Decoder& decoder, const Block& mix_tokens, const Block& feed_forward, Builder& builder) {
  builder.weights().allow_missing_prefix("model.");
  builder.weights().allow_unused("rotary_emb.inv_freq");

  Residual stream = {builder.embed(decoder.vocabulary)};
  for (int index = 0; index < std::ssize(decoder.layers); ++index) {
    const Layer layer = describe_layer(decoder, index);
    const auto add = [&](const Block& block, const char* norm_before, const char* norm_after) {
      Residual branch = {block(builder, builder.norm(stream, layer.prefix + norm_before, decoder.norm), layer)};
      stream.add(decoder.norms_after ? builder.norm(branch, layer.prefix + norm_after, decoder.norm) : branch.sum);
    };
    add(mix_tokens, "input_layernorm", "post_attention_layernorm");
    add(feed_forward, decoder.norms_after ? "pre_feedforward_layernorm" : "post_attention_layernorm",
        "post_feedforward_layernorm");
  }
  builder.predict(builder.norm(stream, "model.norm", decoder.norm), decoder.vocabulary);
}

Config language_model(const Config& config, Builder& builder) {
  WeightSource& weights = builder.weights();
  for (const char* stored : {"model.language_model.", "language_model.model.", "language_model."}) {
    weights.allow_renamed("model.", stored);
  }
  weights.allow_renamed("lm_head.", "language_model.lm_head.");
  if (config.get<std::string>("model_type").ends_with("_text")) return config;
  return *config.with_defaults(R"({"text_config": {}})").child("text_config");
}

}  // namespace octavo
