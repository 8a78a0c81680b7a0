// How a tile of pixels becomes the rows of an encoder's input.

#pragma once

#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "step/image.h"

namespace octavo {

// A row has a square patch's pixels, channel by channel and line by line; then a column that is 1 for the class token
// alone; then zeros.
struct Patches {
  int tile_side = 0;
  int side = 0;
  int merged_side = 1;  // Patches come in squares of so many by so many, so that each square's rows are together.
  bool has_class_token = false;  // It comes first.

  int grid() const { return tile_side / side; }
  int rows() const { return grid() * grid() + (has_class_token ? 1 : 0); }
  int pixels() const { return 3 * side * side; }
  int width() const { return round_up(pixels() + (has_class_token ? 1 : 0), 64); }

  // For each row, the one that it would be if no patches were merged.
  std::vector<int> order() const;
  // `out` has rows() by width().
  void cut(const Tile& tile, std::span<float> out) const;
};

}  // namespace octavo
