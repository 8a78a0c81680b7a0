// LLaVA-1.5 takes one square from the middle of an image. LLaVA-NeXT takes the whole of it twice: squeezed
// into one square, and at its own shape in a grid of them.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "media/recipe.h"

namespace octavo::media {
namespace {

constexpr std::array<double, 3> kClipMean{0.48145466, 0.4578275, 0.40821073};
constexpr std::array<double, 3> kClipDeviation{0.26862954, 0.26130258, 0.27577711};
constexpr TokenId kImageToken = 32000;

bool is_processor(const Ingredients& given, std::string_view name) {
  return given.processor.get<std::string>("image_processor_type", "").starts_with(name);
}

Recipe recipe_with(const Ingredients& given, std::function<Cutting(const Bitmap&)> cut) {
  const Marker token = given.marker("image_token", kImageToken);
  return {token, token,
          is_processor(given, "Siglip") ? given.normalization(kHalves, kHalves)
                                        : given.normalization(kClipMean, kClipDeviation),
          std::move(cut)};
}

// Rounds down also where the inner one is the larger.
Box centred(Size inner, Size outer) {
  return {(outer.width - inner.width) >> 1, (outer.height - inner.height) >> 1, inner};
}

Bitmap pad_to_square(const Bitmap& bitmap, Colour background, int64_t max_pixels) {
  const int side = std::max(bitmap.size.width, bitmap.size.height);
  const Size square{side, side};
  if (std::cmp_greater(square.area(), max_pixels)) {
    throw Error("padded to a square of {} pixels, it passes the {} in all that OCTAVO_MAX_IMAGE_PIXELS allows", side,
                max_pixels);
  }
  const Box place = centred(bitmap.size, square);
  return crop(bitmap, {-place.left, -place.top, square}, background);
}

// What `size` asks for, given an image's own.
std::function<Size(Size)> read_resizing(const Ingredients& given) {
  if (!given.is_on("do_resize", true)) return std::identity();
  const Json& config = given.processor.json();
  if (given.processor.has("size") && config["size"].is_object() && given.processor.child("size")->has("height")) {
    return [size = Size{given.length("size", "width", 0), given.length("size", "height", 0)}](Size) { return size; };
  }
  return [shortest = given.length("size", "shortest_edge", given.tile.side)](Size size) {
    const auto [low, high] = std::minmax(size.width, size.height);
    const auto longest = static_cast<int>(int64_t{shortest} * high / low);
    return size.width <= size.height ? Size{shortest, longest} : Size{longest, shortest};
  };
}

std::optional<Colour> read_padding(const Ingredients& given) {
  // CLIP's processor has the setting too, but pads only to the largest of a batch.
  if (!is_processor(given, "Llava") || !given.is_on("do_pad", false)) return std::nullopt;
  Colour colour;
  std::ranges::transform(given.per_channel("image_mean", kClipMean), colour.begin(),
                         [](double mean) { return static_cast<uint8_t>(std::clamp(mean * 255, 0.0, 255.0)); });
  return colour;
}

class AnyResolution {
 public:
  explicit AnyResolution(const Ingredients& given)
      : tile_(given.tile), grid_(static_cast<int>(std::sqrt(tile_.features))), filter_(given.filter(Filter::kBicubic)) {
    if (grid_ * grid_ != tile_.features) {
      given.model.refuse("vision_feature_select_strategy", "a tile's features must form a square");
    }
    read_canvases(given.processor.with_defaults(
        R"({"image_grid_pinpoints": [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]})"));
  }

  Cutting operator()(const Bitmap& bitmap) const {
    const Size canvas = choose_canvas(bitmap.size);
    const Size fitted = fit(bitmap.size, canvas);
    const Box place = centred(fitted, canvas);
    Cutting cutting;
    cutting.tiles.push_back(resize(bitmap, {tile_.side, tile_.side}, filter_));
    append_squares(cutting.tiles, resize_and_crop(bitmap, fitted, filter_, {-place.left, -place.top, canvas}),
                   tile_.side);
    cutting.features = arrange_features(bitmap.size, canvas);
    return cutting;
  }

 private:
  void read_canvases(const Config& config) {
    constexpr const char* kKey = "image_grid_pinpoints";
    const auto refuse = [&] {
      config.refuse(kKey, format("expected a list of heights and widths that are multiples of {}", tile_.side));
    };
    const auto is_length = [&](const Json& length) {
      return length.is_number_integer() && length > 0 && length <= kMaxSide && length.get<int>() % tile_.side == 0;
    };
    for (const Json& pair : config.json().at(kKey)) {
      if (!pair.is_array() || pair.size() != 2 || !std::ranges::all_of(pair, is_length)) refuse();
      canvases_.push_back({pair[1].get<int>(), pair[0].get<int>()});
    }
    if (canvases_.empty()) refuse();
  }

  // The first that keeps the most of the image's pixels, and of those the smallest.
  Size choose_canvas(Size size) const {
    return std::ranges::max(canvases_, {}, [&](Size canvas) {
      const double scale = std::min(1.0 * canvas.width / size.width, 1.0 * canvas.height / size.height);
      const Size scaled{static_cast<int>(size.width * scale), static_cast<int>(size.height * scale)};
      return std::pair(std::min(scaled.area(), size.area()), -static_cast<int64_t>(canvas.area()));
    });
  }

  static Size fit(Size size, Size canvas) {
    const double across = 1.0 * canvas.width / size.width;
    const double down = 1.0 * canvas.height / size.height;
    const auto scaled = [](int length, double scale) { return static_cast<int>(std::ceil(length * scale)); };
    if (across < down) return {canvas.width, std::min(scaled(size.height, across), canvas.height)};
    return {std::min(scaled(size.width, down), canvas.width), canvas.height};
  }

  // The first tile's, and then the rows of the whole canvas's, less those that show only padding.
  std::vector<int> arrange_features(Size size, Size canvas) const {
    const int tiles_across = canvas.width / tile_.side;
    const Size all{tiles_across * grid_, canvas.height / tile_.side * grid_};
    const bool is_wider = int64_t{size.width} * all.height > int64_t{all.width} * size.height;
    const int top = is_wider ? (all.height - size.height * all.width / size.width) / 2 : 0;
    const int left = is_wider ? 0 : (all.width - size.width * all.height / size.height) / 2;

    std::vector<int> features(tile_.features);
    std::iota(features.begin(), features.end(), 0);
    for (int y = top; y < all.height - top; ++y) {
      for (int x = left; x < all.width - left; ++x) {
        const int tile = 1 + y / grid_ * tiles_across + x / grid_;
        features.push_back(tile * tile_.features + y % grid_ * grid_ + x % grid_);
      }
      features.push_back(Image::kNewline);
    }
    return features;
  }

  TileShape tile_;
  int grid_;  // Features along a tile's side.
  Filter filter_;
  std::vector<Size> canvases_;
};

}  // namespace

Recipe llava_recipe(const Ingredients& ingredients) {
  const std::function<Size(Size)> resizing = read_resizing(ingredients);
  if (ingredients.is_on("do_center_crop", !is_processor(ingredients, "Siglip"))) {
    ingredients.require_square("crop_size");
  } else {
    ingredients.require_square("size");
  }
  return recipe_with(ingredients, [resizing, square = ingredients.square(), padding = read_padding(ingredients),
                                   max_pixels = ingredients.max_pixels,
                                   filter = ingredients.filter(Filter::kBicubic)](const Bitmap& original) {
    const std::optional<Bitmap> padded =
        padding ? std::optional(pad_to_square(original, *padding, max_pixels)) : std::nullopt;
    const Bitmap& bitmap = padded ? *padded : original;
    const Size size = resizing(bitmap.size);
    Cutting cutting;
    cutting.tiles.push_back(resize_and_crop(bitmap, size, filter, centred(square, size)));
    return cutting;
  });
}

Recipe llava_next_recipe(const Ingredients& ingredients) {
  for (const char* key : {"size", "crop_size"}) ingredients.require_square(key);
  return recipe_with(ingredients, AnyResolution(ingredients));
}

}  // namespace octavo::media
