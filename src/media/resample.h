// Resizing with the very bytes that Pillow gives, since models were trained on those.

#pragma once

#include <cstdint>

#include "media/bitmap.h"

namespace octavo::media {

// Pillow's numbers, which processors' configs use.
enum class Filter : uint8_t { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

Bitmap resize(const Bitmap& bitmap, Size size, Filter filter);

// crop(resize(bitmap, size, filter), window), at the cost of the window alone. They must overlap.
Bitmap resize_and_crop(const Bitmap& bitmap, Size size, Filter filter, const Box& window);

}  // namespace octavo::media
