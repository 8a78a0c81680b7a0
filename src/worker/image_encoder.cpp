#include "worker/image_encoder.h"

#include <algorithm>
#include <utility>

namespace octavo {
namespace {

OctavoLimits limits_for(const Encoder& encoder, int tiles, const OctavoDeviceInfo& device) {
  return {.slots = tiles,
          .tokens = tiles * encoder.patches.rows(),
          .outputs = tiles * encoder.tile.features,
          .positions = encoder.patches.rows(),
          .page_size = device.page_size};
}

}  // namespace

// A step's tiles have about as many patches as it may have tokens.
TileCacheSpec choose_tile_cache(const Encoder& encoder, int step_tokens) {
  constexpr int kKeptFeatures = 16384;
  const int tiles_per_step = std::max(1, step_tokens / encoder.patches.rows());
  return {encoder.tile, std::max(2 * tiles_per_step, ceil_div(kKeptFeatures, encoder.tile.features)), tiles_per_step};
}

ImageEncoder::ImageEncoder(const Device& device, Program program, const TileCacheSpec& spec, int step_tokens)
    : encoder_(program.encoder),
      features_value_(program.kept_values.front()),
      spec_(spec),
      step_tokens_(step_tokens),
      is_host_(device.describe().is_host != 0),
      model_(device, std::move(program), limits_for(encoder_, spec.tiles_per_step, device.describe())),
      places_(spec.places) {}

CacheSpec ImageEncoder::own_cache() const {
  CacheSpec cache = {.page_size = model_.limits().page_size};
  cache.pages = spec_.tiles_per_step * cache.pages_for(encoder_.patches.rows());
  return cache;
}

OctavoFootprint ImageEncoder::footprint() const {
  const OctavoFootprint& own = model_.footprint();
  const uint64_t features = uint64_t{1} * (spec_.places + spec_.tiles_per_step) * spec_.tile.features + step_tokens_;
  const uint64_t floats =
      features * encoder_.newline.size() + uint64_t{1} * model_.limits().tokens * encoder_.patches.width();
  return {.weight_bytes = own.weight_bytes,
          .workspace_bytes =
              own.workspace_bytes + own_cache().pages * own.page_bytes + (is_host_ ? floats * sizeof(float) : 0)};
}

void ImageEncoder::load() {
  model_.load();
  model_.allocate_cache(own_cache());
}

void ImageEncoder::encode(std::span<const Encoding> encodings) {
  if (encodings.empty()) return;
  const int rows = encoder_.patches.rows(), pages = own_cache().pages_for(rows), features = spec_.tile.features;
  const size_t tile_floats = static_cast<size_t>(rows) * encoder_.patches.width();
  std::vector<float> patches(encodings.size() * tile_floats);
  Step step = {.tokens = std::vector<TokenId>(encodings.size() * rows)};
  std::vector<OctavoInset> insets;
  for (int slot = 0; slot < std::ssize(encodings); ++slot) {
    const std::span<float> own = std::span(patches).subspan(slot * tile_floats, tile_floats);
    encoder_.patches.cut(*encodings[slot].tile, own);
    step.admissions.push_back({.slot = slot});
    for (int page = 0; page < pages; ++page) step.page_updates.push_back({slot, 0, page, slot * pages + page});
    step.spans.push_back({.slot = slot, .token_count = rows, .output_count = features, .length = rows});
    insets.push_back({.first_row = slot * rows, .row_count = rows, .is_mutual = 1, .values = own.data()});
  }
  model_.forward(step, insets);
  model_.sample(step);
  model_.wait(step);

  const std::vector<float> all = model_.read_value(features_value_, static_cast<int>(encodings.size()) * features);
  const auto count = static_cast<ptrdiff_t>(all.size() / encodings.size());
  for (auto next = all.begin(); const Encoding& encoding : encodings) {
    places_[encoding.place].assign(next, next + count);
    next += count;
  }
}

const float* ImageEncoder::gather(const Inset& inset) {
  const size_t width = encoder_.newline.size();
  rows_.resize(step_tokens_ * width);
  float* const first = &rows_[inset.first_row * width];
  for (float* next = first; const int feature : inset.features) {
    const int count = spec_.tile.features;
    const float* row =
        feature == Image::kNewline ? encoder_.newline.data() : &places_[feature / count][feature % count * width];
    next = std::copy_n(row, width, next);
  }
  return first;
}

}  // namespace octavo
