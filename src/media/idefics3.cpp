// Idefics3 and SmolVLM stretch an image over a grid of squares, each labelled in the prompt, and end
// with the whole of it in one.

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "media/recipe.h"

namespace octavo::media {
namespace {

constexpr std::string_view kFence = "<fake_token_around_image>";
constexpr std::string_view kWholeLabel = "<global-img>";

// Sets the longer side, and gives the shorter what `adjust` makes of its share. The floating-point steps are
// those of transformers, whose share can fall just short of a whole number.
template <typename Adjust>
Size with_longer_side(Size size, int longer, const Adjust& adjust) {
  const double ratio = 1.0 * size.width / size.height;
  if (size.width >= size.height) return {longer, adjust(static_cast<int>(longer / ratio))};
  return {adjust(static_cast<int>(longer * ratio)), longer};
}

class Splitter {
 public:
  explicit Splitter(const Ingredients& given)
      : side_(given.tile.side),
        longest_(given.is_on("do_resize", true) ? given.length("size", "longest_edge", 4 * 364) : 0),
        splits_(given.is_on("do_image_splitting", true)),
        filter_(given.filter(Filter::kLanczos)) {}

  Cutting operator()(const Bitmap& bitmap) const {
    if (longest_ == 0) return split(bitmap);
    const auto make_even = [](int length) { return std::max(round_up(length, 2), 1); };
    return split(resize(bitmap, with_longer_side(bitmap.size, longest_, make_even), filter_));
  }

 private:
  Cutting split(const Bitmap& bitmap) const {
    const Size square{side_, side_};
    const auto fill_squares = [&](int length) { return round_up(std::max(length, 1), side_); };
    const int longer = fill_squares(std::max(bitmap.size.width, bitmap.size.height));
    const Bitmap grid = resize(bitmap, splits_ ? with_longer_side(bitmap.size, longer, fill_squares) : square, filter_);

    Cutting cutting{.texts = texts_around(grid.size.height / side_, grid.size.width / side_)};
    if (grid.size != square) append_squares(cutting.tiles, grid, side_);
    cutting.tiles.push_back(resize(grid, square, filter_));
    return cutting;
  }

  static std::vector<std::string> texts_around(int rows, int columns) {
    std::vector<std::string> texts;
    for (int i = 0; rows * columns > 1 && i < rows * columns; ++i) {
      const char* row_end = i > 0 && i % columns == 0 ? "\n" : "";
      texts.push_back(format("{}{}<row_{}_col_{}>", row_end, kFence, i / columns + 1, i % columns + 1));
    }
    texts.push_back(format("{}{}{}", texts.empty() ? "" : "\n\n", kFence, kWholeLabel));
    texts.emplace_back(kFence);
    return texts;
  }

  int side_;
  int longest_;  // 0 leaves the image its size.
  bool splits_;
  Filter filter_;
};

}  // namespace

Recipe idefics3_recipe(const Ingredients& ingredients) {
  ingredients.require_square("max_image_size");
  ingredients.require_tokenizer();
  const Marker token = ingredients.marker("image_token", 128'257);
  return {token, token, ingredients.normalization(kHalves, kHalves), Splitter(ingredients)};
}

}  // namespace octavo::media
