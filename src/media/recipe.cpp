#include "media/recipe.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/join.h"
#include "base/json.h"

namespace octavo::media {
namespace {

// No processor resizes to more, and it bounds what a request's own arguments can cost.
constexpr int kMaxLength = 4096;

struct Family {
  std::string_view model_type;
  Recipe (*recipe)(const Ingredients&);
  std::span<const std::string_view> arguments;  // Those that mm_processor_kwargs may have.
};

constexpr auto kGemma3Arguments =
    std::to_array<std::string_view>({"do_pan_and_scan", "pan_and_scan_max_num_crops", "pan_and_scan_min_crop_size",
                                     "pan_and_scan_min_ratio_to_activate"});
constexpr auto kIdefics3Arguments = std::to_array<std::string_view>({"do_image_splitting", "do_resize", "size"});
constexpr auto kLlavaArguments = std::to_array<std::string_view>({"do_pad"});
constexpr auto kFamilies = std::to_array<Family>({
    {"gemma3", gemma3_recipe, kGemma3Arguments},
    {"idefics3", idefics3_recipe, kIdefics3Arguments},
    {"llava", llava_recipe, kLlavaArguments},
    {"llava_next", llava_next_recipe},
    {"smolvlm", idefics3_recipe, kIdefics3Arguments},
});

}  // namespace

Marker Ingredients::marker(std::string_view stem, TokenId fallback) const {
  const TokenId id = model.get(format("{}_index", stem), model.get(format("{}_id", stem), fallback));
  if (tokenizer == nullptr) return {id};
  std::string text = tokenizer->token_name(id);
  if (std::ranges::count(tokenizer->encode(text + text, false), id) != 2) {
    throw LoadError("the model's {} is {}, which the tokenizer does not have as a token of its own", stem, id);
  }
  return {id, std::move(text)};
}

void Ingredients::require_tokenizer() const {
  if (tokenizer == nullptr) throw LoadError("the processor needs a tokenizer, and --skip-tokenizer-init loads none");
}

Filter Ingredients::filter(Filter fallback) const {
  const int number = processor.get("resample", static_cast<int>(fallback));
  if (number < 1 || number > 3) processor.refuse("resample", "only 1 (Lanczos), 2 (bilinear) and 3 (bicubic) work");
  return static_cast<Filter>(number);
}

std::array<double, 3> Ingredients::per_channel(std::string_view key, const std::array<double, 3>& fallback) const {
  if (!processor.has(key)) return fallback;
  const auto values = processor.get<std::vector<double>>(key);
  if (values.size() == 1) return {values[0], values[0], values[0]};
  if (values.size() != 3) processor.refuse(key, "expected a number, or one for each of three channels");
  return {values[0], values[1], values[2]};
}

Normalization Ingredients::normalization(const std::array<double, 3>& mean,
                                         const std::array<double, 3>& deviation) const {
  const double factor = is_on("do_rescale", true) ? processor.get("rescale_factor", 1.0 / 255) : 1;
  const bool normalizes = is_on("do_normalize", true);
  const std::array<double, 3> means = normalizes ? per_channel("image_mean", mean) : std::array{0.0, 0.0, 0.0};
  const std::array<double, 3> deviations = normalizes ? per_channel("image_std", deviation) : std::array{1.0, 1.0, 1.0};
  Normalization result{};
  for (size_t c = 0; c < 3; ++c) {
    result.scale[c] = static_cast<float>(factor / deviations[c]);
    result.offset[c] = static_cast<float>(-means[c] / deviations[c]);
    if (!std::isfinite(result.scale[c] + result.offset[c])) processor.refuse("image_std", "it cannot divide");
  }
  return result;
}

int Ingredients::length(std::string_view key, std::string_view member, int fallback) const {
  const Config& source = source_of(key);
  if (!source.has(key)) return fallback;
  const int pixels = source.json().at(key).is_object() ? source.child(key)->size(member) : source.size(key);
  if (pixels > kMaxLength) source.refuse(key, format("the limit is {} pixels", kMaxLength));
  return pixels;
}

void Ingredients::require_square(std::string_view key) const {
  if (!processor.has(key)) return;
  // A lone number iterates as a list of one.
  const auto fits = [&](const Json& length) { return length.is_null() || length == tile.side; };
  if (!std::ranges::all_of(processor.json().at(key), fits)) {
    processor.refuse(key, format("the model takes squares of {} pixels", tile.side));
  }
}

Recipe read_recipe(const Ingredients& ingredients) {
  const auto* family =
      std::ranges::find(kFamilies, ingredients.model.get<std::string>("model_type"), &Family::model_type);
  if (family == kFamilies.end()) ingredients.model.refuse("model_type", "there is no processor of images for it");
  for (const std::string& key : ingredients.arguments.keys()) {
    if (std::ranges::count(family->arguments, key) > 0) continue;
    const std::string known = family->arguments.empty() ? "none" : "only " + join(family->arguments, ", ");
    throw LoadError("mm_processor_kwargs has {}, but this model takes {}", excerpt(key), known);
  }
  return family->recipe(ingredients);
}

void append_squares(std::vector<Bitmap>& tiles, const Bitmap& bitmap, int side) {
  for (int top = 0; top < bitmap.size.height; top += side) {
    for (int left = 0; left < bitmap.size.width; left += side) tiles.push_back(crop(bitmap, {left, top, {side, side}}));
  }
}

}  // namespace octavo::media
