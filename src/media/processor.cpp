#include "media/processor.h"

#include <future>

#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/parse_number.h"
#include "media/decode.h"

namespace octavo::media {
namespace {

namespace fs = std::filesystem;

constexpr const char* kArguments = "mm_processor_kwargs";
// Of one request.
constexpr size_t kMostLoadedAtOnce = 4;

Config read_arguments(const std::string& text) {
  try {
    return Config::parse(text, "--mm-processor-kwargs");
  } catch (const LoadError& error) {
    throw InvalidArgument("mm-processor-kwargs", "{}", error.what());
  }
}

uint64_t read_cache_bytes(double gibibytes) {
  constexpr const char* kFlag = "mm-processor-cache-gb";
  if (gibibytes < 0 || gibibytes > 1e6) throw InvalidArgument(kFlag, "--{} cannot be {}", kFlag, gibibytes);
  return static_cast<uint64_t>(gibibytes * kGiB);
}

int64_t read_max_pixels() {
  const std::string text = environment_variable({"OCTAVO_MAX_IMAGE_PIXELS", "VLLM_MAX_IMAGE_PIXELS"});
  if (text.empty()) return kDefaultMaxPixels;
  const int64_t pixels = parse_number<int64_t>(text).value_or(-1);
  if (pixels < 0) {
    throw InvalidArgument(
        "", "OCTAVO_MAX_IMAGE_PIXELS or VLLM_MAX_IMAGE_PIXELS must be a count, or 0 for any, not '{}'", text);
  }
  return pixels == 0 ? int64_t{kMaxSide} * kMaxSide : pixels;
}

// transformers 5 saves it inside the whole processor's file, and looks there first.
Config read_processor_config(const fs::path& folder) {
  std::error_code ignored;
  if (const fs::path whole = folder / "processor_config.json"; fs::exists(whole, ignored)) {
    if (std::optional<Config> part = Config::load(whole).child("image_processor")) return *part;
  }
  const fs::path own = folder / "preprocessor_config.json";
  if (!fs::exists(own, ignored)) throw LoadError("the model has no preprocessor_config.json");
  return Config::load(own);
}

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

Bitmap to_bitmap(const ImagePixels& pixels, int64_t max_pixels) {
  const Size size = checked_size(pixels.width, pixels.height, max_pixels);
  std::vector<uint8_t> bytes(pixels.bytes.begin(), pixels.bytes.end());
  if (bytes.size() == 4 * size.area()) return upright(over_white(size, std::move(bytes)), pixels.orientation);
  if (bytes.size() != 3 * size.area()) throw Error("its pixels are neither RGB nor RGBA");
  return upright({size, std::move(bytes)}, pixels.orientation);
}

}  // namespace

Settings::Settings(const MediaOptions& options)
    : fetcher(options),
      arguments(read_arguments(options.mm_processor_kwargs)),
      cache_bytes(read_cache_bytes(options.mm_processor_cache_gb)),
      max_pixels(read_max_pixels()) {}

Processor::Processor(Target target, Settings settings)
    : target_(std::move(target)),
      settings_(std::move(settings)),
      processor_config_(read_processor_config(target_.folder)),
      recipe_(recipe_for(Config::of(Json::object(), kArguments))),
      cache_(settings_.cache_bytes) {
  // The files are sound, so whatever fails now is the flag's fault.
  try {
    recipe_ = recipe_for(settings_.arguments);
  } catch (const LoadError& error) {
    throw InvalidArgument("mm-processor-kwargs", "{}", error.what());
  }
}

Prompt Processor::read(std::string_view text, bool add_special_tokens, const Attachments& attachments) const {
  const Method method = choose_method(attachments);
  check_placeholders(text, recipe_, attachments.images.size());
  return expand_text(text, add_special_tokens, load_all(attachments, method), recipe_, *target_.tokenizer);
}

Prompt Processor::read(std::span<const TokenId> tokens, const Attachments& attachments) const {
  return expand_tokens(tokens, load_all(attachments, choose_method(attachments)), recipe_, target_.tokenizer);
}

Recipe Processor::recipe_for(const Config& arguments) const {
  return read_recipe(
      {target_.config, processor_config_, arguments, target_.tile, target_.tokenizer, settings_.max_pixels});
}

Processor::Method Processor::choose_method(const Attachments& attachments) const {
  if (attachments.arguments == nullptr) return {recipe_, "{}"};
  try {
    const Config own = Config::of(*attachments.arguments, kArguments);
    return {recipe_for(own.with_defaults(settings_.arguments)), to_text(own.json())};
  } catch (const LoadError& error) {
    throw InvalidArgument(kArguments, "{}", error.what());
  }
}

std::vector<PreparedImage> Processor::load_all(const Attachments& attachments, const Method& method) const {
  const size_t count = attachments.images.size();
  if (std::cmp_greater(count, target_.max_images)) {
    throw InvalidArgument("prompt", "the prompt has {} images, but --limit-mm-per-prompt allows {}", count,
                          target_.max_images);
  }
  std::vector<PreparedImage> images;
  for (int64_t tokens = 0; images.size() < count;) {
    if (tokens > target_.max_model_len) {
      throw InvalidArgument("prompt", "the first {} of {} images already take {} tokens, but the context has {}",
                            images.size(), count, tokens, target_.max_model_len);
    }
    std::vector<std::future<PreparedImage>> loads;
    for (size_t i = images.size(); i < count && loads.size() < kMostLoadedAtOnce; ++i) {
      loads.push_back(std::async(loads.empty() ? std::launch::deferred : std::launch::async,
                                 [&, i] { return load(attachments.images[i], method, attachments.stop); }));
    }
    try {
      for (auto& loading : loads) tokens += images.emplace_back(loading.get()).tokens();
    } catch (const Error& error) {
      throw InvalidArgument("prompt", "image {} of {} cannot be used: {}", images.size() + 1, count, error.what());
    }
  }
  return images;
}

// What lies behind a URL can change, so the cache goes by the bytes.
PreparedImage Processor::load(const ImageSource& source, const Method& method, const std::stop_token& stop) const {
  if (const auto* url = std::get_if<ImageUrl>(&source)) {
    return load(ImageFile{settings_.fetcher.fetch(url->text, stop)}, method, stop);
  }
  const auto* pixels = std::get_if<ImagePixels>(&source);
  const std::string& bytes = pixels != nullptr ? pixels->bytes : std::get<ImageFile>(source).bytes;
  const std::string form =
      pixels != nullptr ? format("{} {} {}\n", pixels->width, pixels->height, pixels->orientation) : "file\n";
  const Digest key = sha256({bytes_of(method.name), bytes_of(form), bytes_of(bytes)});
  if (std::optional<PreparedImage> known = cache_.find(key)) return std::move(*known);

  const Turns::Turn turn = decoding_.take(stop);
  const int64_t most = settings_.max_pixels;
  PreparedImage image =
      prepare(pixels != nullptr ? to_bitmap(*pixels, most) : decode_image(bytes, most), method.recipe, target_.tile);
  cache_.add(key, image);
  return image;
}

}  // namespace octavo::media
