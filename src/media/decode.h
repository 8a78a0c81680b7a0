#pragma once

#include <string_view>

#include "media/bitmap.h"

namespace octavo::media {

// A JPEG, PNG or WebP file as a viewer shows it: upright, and over white where it is transparent. Of
// an animation, the first frame. Colour profiles are not applied. Throws Error.
Bitmap decode_image(std::string_view file, int64_t max_pixels);

}  // namespace octavo::media
