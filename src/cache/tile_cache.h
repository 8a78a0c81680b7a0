#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "step/step.h"

namespace octavo {

// Decides which tiles' features the workers keep, and in which places. Steps run in order, so a place need only be
// held for the step in the making. `runs` are a sequence's, and positions are in it.
class TileCache {
 public:
  struct Traffic {
    uint64_t used = 0;  // Once for each span.
    uint64_t encoded = 0;
  };

  explicit TileCache(const TileCacheSpec& spec) : spec_(spec), places_(spec.places) {}

  // How far from `begin`, up to `end`, this step can have the features of a span.
  int reach(std::span<const ImageRun> runs, int begin, int end) const;
  // For such a span, whose tokens are the next to join the step.
  void add_span(std::span<const ImageRun> runs, int begin, int end, Step& step);
  void finish_step();

  const Traffic& traffic() const { return traffic_; }

 private:
  struct Need {
    std::shared_ptr<const Tile> tile;
    int position;  // Of its first token.
  };

  std::vector<Need> needs_of(std::span<const ImageRun> runs, int begin, int end) const;
  Inset inset_of(const ImageRun& part, int first_row) const;

  TileCacheSpec spec_;
  PagePool places_;
  Traffic traffic_;
  // The step in the making.
  std::vector<PageId> held_;
  int encodings_ = 0;
};

}  // namespace octavo
