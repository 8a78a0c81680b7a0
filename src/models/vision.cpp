#include "models/vision.h"

#include <utility>

#include "base/format.h"
#include "models/blocks.h"

namespace octavo {
namespace {

// Far beyond any real model.
constexpr int kLargestTile = 4096;
constexpr int kLargestPatch = 128;
constexpr int kLargestGrid = 256;
constexpr int kMostLayers = 1024;

Patches read_patches(const Config& config, bool is_clip) {
  const Patches patches = {.tile_side = config.size("image_size", 224),
                           .side = config.size("patch_size", is_clip ? 32 : 16),
                           .has_class_token = is_clip};
  if (patches.tile_side > kLargestTile) config.refuse("image_size", format("it may be {} at most", kLargestTile));
  if (patches.side > kLargestPatch || patches.grid() < 1 || patches.grid() > kLargestGrid) {
    config.refuse("patch_size", format("that does not suit an image_size of {}", patches.tile_side));
  }
  if (config.size("num_channels", 3) != 3) config.refuse("num_channels", "only RGB is supported");
  return patches;
}

}  // namespace

VisionTower read_vision_tower(const Config& config, std::string prefix, bool is_clip) {
  VisionTower tower = {.prefix = std::move(prefix)};
  tower.patches = read_patches(config, is_clip);
  tower.width = config.size("hidden_size", 768);
  tower.inner = config.size("intermediate_size", 3072);
  tower.layers = config.size("num_hidden_layers", 12);
  if (tower.layers > kMostLayers) config.refuse("num_hidden_layers", "that is impossibly many layers");
  tower.attention = read_plain_heads(config, "num_attention_heads", 12, tower.width);
  tower.activation = read_activation(config, "hidden_act", is_clip ? "quick_gelu" : "gelu_pytorch_tanh");
  tower.norm = {OCTAVO_NORM_LAYER, static_cast<float>(config.get("layer_norm_eps", is_clip ? 1e-5 : 1e-6))};
  return tower;
}

VisionTower find_vision_tower(const Config& config, bool is_clip, Builder& builder) {
  constexpr const char* kPrefix = "vision_tower.vision_model.";
  WeightSource& weights = builder.weights();
  for (const char* stored : {"vision_tower.", "model.vision_tower.vision_model.", "model.vision_tower."}) {
    weights.allow_renamed(kPrefix, stored);
  }
  weights.allow_renamed("", "model.");
  weights.confine_to({"vision_tower", "multi_modal_projector"});
  weights.allow_unused("head");  // SigLIP's pooling.
  return read_vision_tower(config, kPrefix, is_clip);
}

Residual build_vision_layers(const VisionTower& tower, int layers, Builder& builder) {
  constexpr LinearSpec kBiased = {.bias = true};
  const bool is_clip = tower.patches.has_class_token;
  const std::string embeddings = tower.prefix + "embeddings.";
  builder.weights().allow_unused("position_ids");
  for (int index = layers; index < tower.layers; ++index) builder.weights().allow_unused(format("layers.{}", index));

  PatchEmbedding embedding = {.patches = tower.patches, .width = tower.width, .bias = !is_clip};
  embedding.convolution = embeddings + "patch_embedding";
  embedding.positions = embeddings + "position_embedding";
  embedding.class_token = embeddings + "class_embedding";
  Residual stream = {builder.embed_patches(embedding)};
  if (is_clip) stream = {builder.norm(stream, tower.prefix + "pre_layrnorm", tower.norm)};  // So it is spelled.
  AttentionSpec attention = tower.attention;
  for (int index = 0; index < layers; ++index) {
    const std::string layer = format("{}encoder.layers.{}.", tower.prefix, index);
    attention.module = layer + "self_attn";

    Value x = builder.norm(stream, layer + "layer_norm1", tower.norm);
    x = builder.attend(builder.column_linear(x, qkv_projections(layer + "self_attn.", attention), kBiased), attention);
    stream.add(builder.row_linear(x, {layer + "self_attn.out_proj", tower.width}, kBiased));

    x = builder.norm(stream, layer + "layer_norm2", tower.norm);
    x = builder.activate(builder.column_linear(x, {{layer + "mlp.fc1", tower.inner}}, kBiased), tower.activation);
    stream.add(builder.row_linear(x, {layer + "mlp.fc2", tower.width}, kBiased));
  }
  return stream;
}

Value build_vision_tower(const VisionTower& tower, Builder& builder) {
  Residual stream = build_vision_layers(tower, tower.layers, builder);
  return builder.norm(stream, tower.prefix + "post_layernorm", tower.norm);
}

}  // namespace octavo
