// LLaVA-1.5 and LLaVA-NeXT: any language model, after a late layer of CLIP or SigLIP and an MLP.

#include "base/format.h"
#include "models/blocks.h"
#include "models/families.h"
#include "models/vision.h"

namespace octavo {
namespace {

int count_used_layers(const Config& config, int layers) {
  constexpr const char* kKey = "vision_feature_layer";
  const auto chosen = config.get<std::vector<int>>(kKey, {-2});
  if (chosen.size() != 1) config.refuse(kKey, "only one layer is supported");
  const int used = chosen.front() < 0 ? layers + 1 + chosen.front() : chosen.front();
  if (used < 1 || used > layers) config.refuse(kKey, format("it must name one of the tower's {} layers", layers));
  return used;
}

}  // namespace

void build_llava(const Config& config, Builder& builder) {
  for (const char* module : {"vision_tower", "multi_modal_projector", "image_newline"}) {
    builder.weights().allow_unused(module);
  }
  const Config text = language_model(config, builder).with_defaults(R"({"model_type": "llama"})");
  find_family(text)(text, builder);
}

void build_llava_encoder(const Config& given, int width, Builder& builder) {
  const Config config = given.has("vision_config") ? given : given.with_defaults(R"({"vision_config": {
      "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
      "image_size": 336, "patch_size": 14}})");
  const Config vision = config.child("vision_config").value();
  const auto kind = vision.get<std::string>("model_type", "clip_vision_model");
  if (kind != "clip_vision_model" && kind != "siglip_vision_model") {
    vision.refuse("model_type", "the supported towers are CLIP and SigLIP, and --language-model-only needs none");
  }
  const auto strategy = config.get<std::string>("vision_feature_select_strategy", "default");
  if (strategy != "default" && strategy != "full") {
    config.refuse("vision_feature_select_strategy", "it must be default or full");
  }
  const VisionTower tower = find_vision_tower(vision, kind == "clip_vision_model", builder);
  const LinearSpec linear = {.bias = config.get("multimodal_projector_bias", true)};
  builder.weights().allow_unused("post_layernorm");

  Residual stream = build_vision_layers(tower, count_used_layers(config, tower.layers), builder);
  Value x = builder.row_linear(builder.total(stream), {"multi_modal_projector.linear_1", width}, linear);
  x = builder.activate(x, read_activation(config, "projector_hidden_act", "gelu"));
  x = builder.row_linear(x, {"multi_modal_projector.linear_2", width}, linear);
  builder.give_features(x, {.count = tower.patches.rows() - (strategy == "default" ? 1 : 0),
                            .newline = config.is("model_type", R"("llava_next")") ? "image_newline" : ""});
}

}  // namespace octavo
