#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "media/recipe.h"
#include "step/image.h"

namespace octavo::media {

// An image as the engine takes it, with its place in a prompt.
struct PreparedImage {
  std::shared_ptr<const Image> image;
  std::vector<std::string> texts;  // See Cutting.

  int tokens() const { return static_cast<int>(image->features.size()); }
  int runs() const { return static_cast<int>(texts.size()) - 1; }
};

// Throws Error.
PreparedImage prepare(const Bitmap& bitmap, const Recipe& recipe, const TileShape& shape);

// Keeps those that were used last. Any thread may use it.
class PreparedCache {
 public:
  explicit PreparedCache(uint64_t capacity_bytes) : capacity_(capacity_bytes) {}

  std::optional<PreparedImage> find(const Digest& key);
  void add(const Digest& key, const PreparedImage& image);

 private:
  using Entries = std::list<std::pair<Digest, PreparedImage>>;

  const uint64_t capacity_;
  std::mutex mutex_;
  uint64_t bytes_ = 0;
  Entries entries_;  // The latest first.
  std::map<Digest, Entries::iterator> by_key_;
};

}  // namespace octavo::media
