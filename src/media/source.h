// The forms in which a user gives an image. Plain data, so that a binding can make them.

#pragma once

#include <string>
#include <variant>

namespace octavo::media {

// data:, http:, https: or file:.
struct ImageUrl {
  std::string text;
};

// The bytes of a JPEG, PNG or WebP file.
struct ImageFile {
  std::string bytes;
};

struct ImagePixels {
  std::string bytes;  // RGB or RGBA, row by row.
  int width = 0;
  int height = 0;
  int orientation = 1;  // EXIF's.
};

using ImageSource = std::variant<ImageUrl, ImageFile, ImagePixels>;

}  // namespace octavo::media
