// Images, as far as scheduling and workers know of them.

#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/hash.h"

namespace octavo {

// What a model's encoder takes and gives.
struct TileShape {
  int side = 0;  // In pixels; 0 without an encoder.
  // For each tile: its class token's if the model keeps that, and then its grid's, row by row.
  int features = 0;
  bool is_mutual = false;  // Whether a tile's tokens see each other in the language model.
};

// A square of pixels that is encoded on its own.
struct Tile {
  Digest digest;  // Of all the rest.
  // The encoder gets pixel * scale + offset, for each channel.
  std::array<float, 3> scale;
  std::array<float, 3> offset;
  std::vector<uint8_t> pixels;  // RGB, row by row.
};

struct Image {
  // The model's own vector for the end of a row of features.
  static constexpr int kNewline = -1;

  Digest digest;  // Of all the rest.
  std::vector<std::shared_ptr<const Tile>> tiles;
  // For each token of the image: its tile's index * TileShape::features + its feature there, or kNewline.
  std::vector<int> features;
};

// Positions of a prompt that take some of an image's tokens, in place of their own embeddings.
struct ImageRun {
  std::shared_ptr<const Image> image;
  int first = 0;  // Among the image's tokens.
  int begin = 0;
  int end = 0;

  std::span<const int> features() const { return std::span(image->features).subspan(first, end - begin); }
};

// Workers keep the features of so many tiles, and encode so many at most in a step.
struct TileCacheSpec {
  TileShape tile;
  int places = 0;
  int tiles_per_step = 0;
};

}  // namespace octavo
