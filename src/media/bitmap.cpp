#include "media/bitmap.h"

#include <algorithm>

#include "base/error.h"

namespace octavo::media {

Bitmap Bitmap::filled(Size size, Colour colour) {
  Bitmap bitmap{size, std::vector<uint8_t>(3 * size.area())};
  if (colour == Colour{}) return bitmap;
  for (size_t i = 0; i < size.area(); ++i) std::ranges::copy(colour, &bitmap.pixels[3 * i]);
  return bitmap;
}

Size checked_size(int64_t width, int64_t height, int64_t max_pixels) {
  if (width < 1 || height < 1) throw Error("it is empty, with {} by {} pixels", width, height);
  if (width > kMaxSide || height > kMaxSide) {
    throw Error("it has {} by {} pixels, and the limit is {} on a side", width, height, kMaxSide);
  }
  if (width * height > max_pixels) {
    throw Error("it has {} by {} pixels, and OCTAVO_MAX_IMAGE_PIXELS allows {} in all", width, height, max_pixels);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

Bitmap over_white(Size size, std::vector<uint8_t> rgba) {
  for (size_t i = 0; i < size.area(); ++i) {
    const int alpha = rgba[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) rgba[3 * i + c] = (rgba[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  rgba.resize(3 * size.area());
  return {size, std::move(rgba)};
}

Box clip(const Box& box, Size size) {
  const int left = std::clamp(box.left, 0, size.width);
  const int top = std::clamp(box.top, 0, size.height);
  const int right = std::clamp(box.left + box.size.width, left, size.width);
  const int bottom = std::clamp(box.top + box.size.height, top, size.height);
  return {left, top, {right - left, bottom - top}};
}

Bitmap crop(const Bitmap& bitmap, const Box& box, Colour background) {
  Bitmap result = Bitmap::filled(box.size, background);
  const auto [left, top, size] = clip(box, bitmap.size);
  if (size.area() == 0) return result;
  for (int y = top; y < top + size.height; ++y) {
    std::copy_n(bitmap.at(left, y), 3 * size.width, result.at(left - box.left, y - box.top));
  }
  return result;
}

Bitmap upright(Bitmap bitmap, int orientation) {
  if (orientation < 2 || orientation > 8) return bitmap;
  // The stored image is mirrored along each of its own axes or not, and then perhaps transposed.
  const bool mirrors_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transposes = orientation >= 5;
  const auto [width, height] = bitmap.size;
  Bitmap result = Bitmap::filled(transposes ? Size{height, width} : bitmap.size);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const uint8_t* pixel = bitmap.at(mirrors_x ? width - 1 - x : x, mirrors_y ? height - 1 - y : y);
      std::copy_n(pixel, 3, transposes ? result.at(y, x) : result.at(x, y));
    }
  }
  return result;
}

}  // namespace octavo::media
