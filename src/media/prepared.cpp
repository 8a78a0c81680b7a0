#include "media/prepared.h"

#include <numeric>
#include <span>

namespace octavo::media {
namespace {

template <typename Range>
std::span<const std::byte> bytes_of(const Range& range) {
  return std::as_bytes(std::span(range));
}

uint64_t footprint_of(const PreparedImage& prepared) {
  constexpr uint64_t kOverheadPerTile = 512;  // Its share of the texts, the nodes and the allocator's headers.
  uint64_t bytes = bytes_of(prepared.image->features).size();
  for (const auto& tile : prepared.image->tiles) bytes += tile->pixels.size() + kOverheadPerTile;
  return bytes;
}

}  // namespace

PreparedImage prepare(const Bitmap& bitmap, const Recipe& recipe, const TileShape& shape) {
  auto [squares, features, texts] = recipe.cut(bitmap);
  if (features.empty()) {
    features.resize(squares.size() * shape.features);
    std::iota(features.begin(), features.end(), 0);
  }
  const auto& [scale, offset] = recipe.normalization;
  Image image{.features = std::move(features)};
  image.digest = sha256({bytes_of(image.features)});
  for (Bitmap& square : squares) {
    const Digest digest = sha256({bytes_of(scale), bytes_of(offset), bytes_of(square.pixels)});
    image.tiles.push_back(std::make_shared<const Tile>(Tile{digest, scale, offset, std::move(square.pixels)}));
    image.digest = sha256({bytes_of(image.digest), bytes_of(digest)});
  }
  return {std::make_shared<const Image>(std::move(image)), std::move(texts)};
}

std::optional<PreparedImage> PreparedCache::find(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->second;
}

void PreparedCache::add(const Digest& key, const PreparedImage& image) {
  const uint64_t bytes = footprint_of(image);
  const std::scoped_lock lock(mutex_);
  if (bytes > capacity_ || by_key_.contains(key)) return;
  by_key_.emplace(key, entries_.emplace(entries_.begin(), key, image));
  for (bytes_ += bytes; bytes_ > capacity_; entries_.pop_back()) {
    bytes_ -= footprint_of(entries_.back().second);
    by_key_.erase(entries_.back().first);
  }
}

}  // namespace octavo::media
