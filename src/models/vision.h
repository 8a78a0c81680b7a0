// The vision transformer that CLIP, SigLIP and Idefics 3 vary.

#pragma once

#include <string>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace octavo {

struct VisionTower {
  std::string prefix;  // As in "vision_tower.vision_model.".
  Patches patches;
  int width = 0;
  int inner = 0;
  int layers = 0;
  AttentionSpec attention;
  OctavoActivationKind activation = OCTAVO_GELU_TANH;
  NormSpec norm;
};

// From a vision_config. CLIP's has a class token and a norm before its layers.
VisionTower read_vision_tower(const Config& config, std::string prefix, bool is_clip);

// Where LLaVA and Gemma 3 keep theirs, under any of its names, with a multi_modal_projector.
VisionTower find_vision_tower(const Config& config, bool is_clip, Builder& builder);

// The stream after the first `layers`. The other layers' weights may go unused.
Residual build_vision_layers(const VisionTower& tower, int layers, Builder& builder);
// All of them, and the last norm.
Value build_vision_tower(const VisionTower& tower, Builder& builder);

}  // namespace octavo
