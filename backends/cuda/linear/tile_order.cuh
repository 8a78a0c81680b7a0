#pragma once

namespace octavo::cuda {

// Tiles go down a band of rows before they go across, so that the band's input stays in the L2 cache.
inline constexpr int kBandRows = 2048;

struct TilePlace {
  int down;
  int across;
};

// `band` is in tiles.
__device__ inline TilePlace place_tile(int index, int row_tiles, int column_tiles, int band) {
  if (row_tiles == 1) return {0, index};
  const int top = index / (band * column_tiles) * band;
  const int height = min(band, row_tiles - top);
  const int within = index - top * column_tiles;
  return {top + within % height, within / height};
}

}  // namespace octavo::cuda
