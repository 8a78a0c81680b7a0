#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/model.h"

namespace octavo {

// Encodes tiles on the device, and keeps their features on the host in the places that steps name.
class ImageEncoder {
 public:
  // For a language model with steps of up to `step_tokens`.
  ImageEncoder(const Device& device, Program program, const TileCacheSpec& spec, int step_tokens);

  // Of the device's memory. It needs no part of the language model's cache.
  OctavoFootprint footprint() const;
  void load();

  // Waits for the device.
  void encode(std::span<const Encoding> encodings);
  // Its rows, until the next `encode`.
  const float* gather(const Inset& inset);

 private:
  CacheSpec own_cache() const;

  Encoder encoder_;
  int32_t features_value_;
  TileCacheSpec spec_;
  int step_tokens_;
  bool is_host_;
  Model model_;
  std::vector<std::vector<float>> places_;
  std::vector<float> rows_;  // For each token of a step.
};

TileCacheSpec choose_tile_cache(const Encoder& encoder, int step_tokens);

}  // namespace octavo
