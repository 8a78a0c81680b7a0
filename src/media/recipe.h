// What each family's processor does to an image and to the prompt around it, as transformers does it with Pillow.

#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"
#include "media/resample.h"
#include "step/image.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::media {

// An image, cut up.
struct Cutting {
  std::vector<Bitmap> tiles;
  std::vector<int> features;  // As Image has them. Empty for all of each tile's, in turn.
  // Before, between and after the runs of the image's tokens, which are equally long.
  std::vector<std::string> texts = {"", ""};
};

// pixel * scale + offset, for each channel.
struct Normalization {
  std::array<float, 3> scale;
  std::array<float, 3> offset;
};

// A special token.
struct Marker {
  TokenId id = 0;
  std::string text;  // Empty without a tokenizer.
};

struct Recipe {
  Marker placeholder;  // Stands for an image in a prompt.
  Marker filler;       // Is at each position that takes a feature.
  Normalization normalization;
  std::function<Cutting(const Bitmap&)> cut;  // Throws Error.
};

// What a recipe is made from. Settings that cannot be followed throw LoadError.
struct Ingredients {
  Config model;
  Config processor;  // The image processor's file.
  Config arguments;  // What overrules it: mm_processor_kwargs.
  TileShape tile;
  const Tokenizer* tokenizer = nullptr;
  int64_t max_pixels = 0;  // Of an image, also once it is padded.

  // The one of the two that decides a setting.
  const Config& source_of(std::string_view key) const { return arguments.has(key) ? arguments : processor; }
  bool is_on(std::string_view key, bool fallback) const { return source_of(key).get(key, fallback); }
  Size square() const { return {tile.side, tile.side}; }

  // From the model's STEM_index or STEM_id.
  Marker marker(std::string_view stem, TokenId fallback) const;
  // For a family that puts text around an image.
  void require_tokenizer() const;
  Filter filter(Filter fallback) const;
  // image_mean or image_std.
  std::array<double, 3> per_channel(std::string_view key, const std::array<double, 3>& fallback) const;
  Normalization normalization(const std::array<double, 3>& mean, const std::array<double, 3>& deviation) const;
  // A setting that is a length in pixels, or an object with one under `member`.
  int length(std::string_view key, std::string_view member, int fallback) const;
  // That a setting such as `size` is the tile's, however it is spelled.
  void require_square(std::string_view key) const;
};

// The mean and the deviation that take bytes to the range from -1 to 1.
inline constexpr std::array<double, 3> kHalves{0.5, 0.5, 0.5};

Recipe read_recipe(const Ingredients& ingredients);

// The families.
Recipe llava_recipe(const Ingredients& ingredients);
Recipe llava_next_recipe(const Ingredients& ingredients);
Recipe gemma3_recipe(const Ingredients& ingredients);
Recipe idefics3_recipe(const Ingredients& ingredients);

// Appends the squares of a bitmap whose sides are multiples of theirs, row by row.
void append_squares(std::vector<Bitmap>& tiles, const Bitmap& bitmap, int side);

}  // namespace octavo::media
