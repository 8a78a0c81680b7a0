// Gemma 3 squeezes an image into one square. With "pan and scan", a long one is also shown in strips.

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "media/recipe.h"

namespace octavo::media {
namespace {

constexpr int kMaxStrips = 32;

// As in transformers, these come only from arguments: its processor overrules those of the file.
class PanAndScan {
 public:
  explicit PanAndScan(const Config& arguments)
      : is_on_(arguments.get("do_pan_and_scan", false)),
        most_(arguments.size("pan_and_scan_max_num_crops", 4)),
        least_side_(arguments.size("pan_and_scan_min_crop_size", 256)),
        least_ratio_(arguments.get("pan_and_scan_min_ratio_to_activate", 1.2)) {
    if (most_ > kMaxStrips) arguments.refuse("pan_and_scan_max_num_crops", format("the limit is {}", kMaxStrips));
  }

  std::vector<Box> strips(Size size) const {
    const auto [breadth, length] = std::minmax(size.width, size.height);
    const double ratio = 1.0 * length / breadth;
    const int squares = (2 * length + breadth) / (2 * breadth);
    const int step = ceil_div(length, std::min(std::max(std::min(squares, length / least_side_), 2), most_));
    if (!is_on_ || ratio < least_ratio_ || std::min(step, breadth) < least_side_) return {};
    std::vector<Box> boxes;
    for (int start = 0; start < length; start += step) {
      const bool is_wide = size.width >= size.height;
      boxes.push_back(clip(is_wide ? Box{start, 0, {step, breadth}} : Box{0, start, {breadth, step}}, size));
    }
    return boxes;
  }

 private:
  bool is_on_;
  int most_;
  int least_side_;
  double least_ratio_;
};

std::vector<std::string> texts_around(size_t strips, const std::string& opening, const std::string& closing) {
  if (strips == 0) return {opening, closing};
  std::vector<std::string> texts{"Here is the original image " + opening,
                                 closing + " and here are some crops to help you see better " + opening};
  texts.insert(texts.end(), strips - 1, closing + ' ' + opening);
  texts.push_back(closing);
  return texts;
}

}  // namespace

Recipe gemma3_recipe(const Ingredients& ingredients) {
  ingredients.require_square("size");
  ingredients.require_tokenizer();
  const Marker placeholder = ingredients.marker("boi_token", 255'999);
  const auto cut = [opening = "\n\n" + placeholder.text,
                    closing = ingredients.marker("eoi_token", 256'000).text + "\n\n",
                    scan = PanAndScan(ingredients.arguments), square = ingredients.square(),
                    filter = ingredients.filter(Filter::kBilinear)](const Bitmap& bitmap) {
    const std::vector<Box> strips = scan.strips(bitmap.size);
    Cutting cutting{.texts = texts_around(strips.size(), opening, closing)};
    cutting.tiles.push_back(resize(bitmap, square, filter));
    for (const Box& strip : strips) cutting.tiles.push_back(resize(crop(bitmap, strip), square, filter));
    return cutting;
  };
  return {placeholder, ingredients.marker("image_token", 262'144), ingredients.normalization(kHalves, kHalves), cut};
}

}  // namespace octavo::media
