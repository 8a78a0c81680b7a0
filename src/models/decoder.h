// Llama's layout, which most families vary: layers of two blocks, each after an RMS norm, with
// rotary positions. Sizes that a config and its family's defaults leave out are Llama's.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "models/rope.h"
#include "program/builder.h"

namespace octavo {

enum class LayerType : uint8_t { kFull, kSliding, kLinear };
using LayerTypes = std::vector<LayerType>;

// The first `count` layers are full, and the others slide.
LayerTypes full_then_sliding(const Config& config, int count);
LayerTypes all_full(const Config& config);
// All slide, unless sliding_window is null.
LayerTypes all_sliding(const Config& config);
// Every `period`th layer is full.
LayerTypes full_every(const Config& config, int period, LayerType other);
// The config's layer_types, which may name full layers and `other` ones; or else `fallback`.
LayerTypes read_layer_types(const Config& config, LayerType other, LayerTypes fallback);

struct Decoder {
  LayerTypes layers;
  Vocabulary vocabulary;
  NormSpec norm;
  AttentionSpec attention;  // Of a full layer.
  int window = 0;
  std::optional<Rope> sliding_rope;  // If sliding layers have their own.
  bool norms_after = false;          // Whether each block's output has a norm too.
  int context = 0;
};

// Also chooses the builder's context, on which the frequencies may depend.
Decoder read_decoder(const Config& config, LayerTypes layers, const RopeConfig& rope, Builder& builder);

struct Layer {
  int index = 0;
  LayerType type = LayerType::kFull;
  std::string prefix;  // As in "model.layers.7.".
  AttentionSpec attention;
};

// Takes the normalised stream, and gives what to add to it.
using Block = std::function<Value(Builder& builder, Value in, const Layer& layer)>;

void build_decoder(const Decoder& decoder, const Block& mix_tokens, const Block& feed_forward, Builder& builder);

// The config of a multimodal model's language model, whose weights this lets `builder` find under
// any of their names. A config of text alone is its own.
Config language_model(const Config& config, Builder& builder);

}  // namespace octavo
