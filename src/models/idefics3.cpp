// Idefics 3 and SmolVLM: Llama, after SigLIP's squares of patches side by side.

#include "base/format.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/vision.h"

namespace octavo {

void build_idefics3(const Config& given, Builder& builder) {
  const Config config =
      given.has("text_config") ? given : given.with_defaults(R"({"text_config": {"rms_norm_eps": 1e-5}})");
  builder.weights().allow_unused("vision_model");
  builder.weights().allow_unused("connector");
  builder.weights().allow_renamed("model.", "model.text_model.");
  const Config text = language_model(config, builder).with_defaults(R"({"model_type": "llama"})");
  find_family(text)(text, builder);
}

void build_idefics3_encoder(const Config& given, int width, Builder& builder) {
  const Config config = given.with_defaults(R"({"vision_config": {}})");
  const Config vision = config.child("vision_config").value().with_defaults(R"({
      "hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32})");
  VisionTower tower = read_vision_tower(vision, "model.vision_model.", false);
  const int grid = tower.patches.grid(), factor = config.size("scale_factor", 2);
  if (grid % factor != 0) config.refuse("scale_factor", format("it must divide the {} patches of a side", grid));
  tower.patches.merged_side = factor;
  builder.weights().confine_to({"vision_model", "connector"});

  const Value squares = builder.merge_patches(build_vision_tower(tower, builder), false);
  builder.give_features(builder.row_linear(squares, {"model.connector.modality_projection.proj", width}),
                        {.count = (grid / factor) * (grid / factor)});
}

}  // namespace octavo
