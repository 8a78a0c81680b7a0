#include "cache/tile_cache.h"

#include <algorithm>
#include <set>

namespace octavo {
namespace {

// The runs, cut down to these positions.
std::vector<ImageRun> parts_within(std::span<const ImageRun> runs, int begin, int end) {
  std::vector<ImageRun> parts;
  for (auto run = std::ranges::upper_bound(runs, begin, {}, &ImageRun::end); run != runs.end() && run->begin < end;
       ++run) {
    const int skipped = std::max(begin - run->begin, 0);
    parts.push_back({run->image, run->first + skipped, run->begin + skipped, std::min(run->end, end)});
  }
  return parts;
}

}  // namespace

std::vector<TileCache::Need> TileCache::needs_of(std::span<const ImageRun> runs, int begin, int end) const {
  std::vector<Need> needs;
  std::set<Digest> seen;
  for (const ImageRun& part : parts_within(runs, begin, end)) {
    for (int position = part.begin; const int feature : part.features()) {
      if (feature != Image::kNewline) {
        const std::shared_ptr<const Tile>& tile = part.image->tiles[feature / spec_.tile.features];
        if (seen.insert(tile->digest).second) needs.push_back({tile, position});
      }
      ++position;
    }
  }
  return needs;
}

int TileCache::reach(std::span<const ImageRun> runs, int begin, int end) const {
  int free_places = places_.free_count(), encodings = encodings_;
  for (const auto& [tile, position] : needs_of(runs, begin, end)) {
    const std::optional<PageId> place = places_.find({tile->digest});
    if (!place && ++encodings > spec_.tiles_per_step) return position;
    if ((!place || places_.is_free(*place)) && --free_places < 0) return position;
  }
  return end;
}

void TileCache::add_span(std::span<const ImageRun> runs, int begin, int end, Step& step) {
  const std::vector<Need> needs = needs_of(runs, begin, end);
  traffic_.used += needs.size();
  // Those that are there come first, or the others could evict them.
  for (const Need& need : needs) {
    if (const std::optional<PageId> place = places_.find({need.tile->digest}))
      places_.retain(held_.emplace_back(*place));
  }
  for (const Need& need : needs) {
    if (places_.find({need.tile->digest})) continue;
    places_.publish(held_.emplace_back(places_.allocate()), {need.tile->digest});
    step.encodings.push_back({held_.back(), need.tile});
    ++encodings_;
    ++traffic_.encoded;
  }
  for (const ImageRun& part : parts_within(runs, begin, end)) {
    step.insets.push_back(inset_of(part, static_cast<int>(step.tokens.size()) + part.begin - begin));
  }
}

Inset TileCache::inset_of(const ImageRun& part, int first_row) const {
  const int count = spec_.tile.features;
  Inset inset = {first_row, spec_.tile.is_mutual};
  for (const int feature : part.features()) {
    if (feature == Image::kNewline) {
      inset.features.push_back(feature);
    } else {
      const PageId place = places_.find({part.image->tiles[feature / count]->digest}).value();
      inset.features.push_back(place * count + feature % count);
    }
  }
  return inset;
}

void TileCache::finish_step() {
  for (const PageId place : held_) places_.release(place);
  held_.clear();
  encodings_ = 0;
}

}  // namespace octavo
