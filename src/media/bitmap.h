// Pixels in memory. Here and in the decoders, a bad image throws Error with a clause that says what is wrong.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace octavo::media {

// Where Pillow begins to suspect a decompression bomb.
inline constexpr int64_t kDefaultMaxPixels = 89'478'485;
inline constexpr int kMaxSide = 65'535;

using Colour = std::array<uint8_t, 3>;

struct Size {
  int width = 0;
  int height = 0;

  size_t area() const { return static_cast<size_t>(width) * height; }
  bool operator==(const Size&) const = default;
};

struct Box {
  int left = 0;
  int top = 0;
  Size size;
};

// RGB, row by row.
struct Bitmap {
  Size size;
  std::vector<uint8_t> pixels;

  static Bitmap filled(Size size, Colour colour = {});

  uint8_t* at(int x, int y) { return &pixels[offset(x, y)]; }
  const uint8_t* at(int x, int y) const { return &pixels[offset(x, y)]; }
  size_t offset(int x, int y) const { return 3 * (static_cast<size_t>(y) * size.width + x); }
};

// What a header claims, if it is within the limits.
Size checked_size(int64_t width, int64_t height, int64_t max_pixels);

// From RGBA that is not premultiplied.
Bitmap over_white(Size size, std::vector<uint8_t> rgba);

// The part of the box that lies inside an image of this size. It may have no area.
Box clip(const Box& box, Size size);

// Where the box passes the bitmap's edges, it gets the background.
Bitmap crop(const Bitmap& bitmap, const Box& box, Colour background = {});

// Undoes one of EXIF's orientations, 1 to 8. Any other number changes nothing.
Bitmap upright(Bitmap bitmap, int orientation);

}  // namespace octavo::media
