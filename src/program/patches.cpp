#include "program/patches.h"

#include <algorithm>

namespace octavo {

std::vector<int> Patches::order() const {
  const int first = has_class_token ? 1 : 0;
  std::vector<int> rows(first, 0);
  for (int top = 0; top < grid(); top += merged_side) {
    for (int left = 0; left < grid(); left += merged_side) {
      for (int i = 0; i < merged_side * merged_side; ++i) {
        rows.push_back(first + (top + i / merged_side) * grid() + left + i % merged_side);
      }
    }
  }
  return rows;
}

void Patches::cut(const Tile& tile, std::span<float> out) const {
  std::ranges::fill(out, 0.0F);
  for (size_t row = 0; const int source : order()) {
    float* next = &out[row++ * width()];
    const int patch = source - (has_class_token ? 1 : 0);
    if (patch < 0) {
      next[pixels()] = 1;
      continue;
    }
    const size_t corner = (static_cast<size_t>(patch / grid()) * tile_side + patch % grid()) * side;
    for (size_t channel = 0; channel < 3; ++channel) {
      for (size_t y = 0; y < static_cast<size_t>(side); ++y) {
        const uint8_t* line = &tile.pixels[3 * (corner + y * tile_side) + channel];
        for (size_t x = 0; x < static_cast<size_t>(side); ++x) {
          *next++ = static_cast<float>(line[3 * x]) * tile.scale[channel] + tile.offset[channel];
        }
      }
    }
  }
}

}  // namespace octavo
