// The decoders behind decode_image. Each checks the size that its header claims before it takes memory.
//
// libjpeg and libpng report errors through a function that must not return. Ours throw, which is as
// safe as the usual longjmp: their frames hold nothing, and have unwind tables on every ABI that we run on.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "media/bitmap.h"

namespace octavo::media {

struct Decoded {
  Bitmap bitmap;  // As it is stored.
  int orientation = 1;
};

Decoded decode_jpeg(std::string_view file, int64_t max_pixels);
Decoded decode_png(std::string_view file, int64_t max_pixels);
Decoded decode_webp(std::string_view file, int64_t max_pixels);

inline constexpr std::string_view kExifMark{"Exif\0\0", 6};

// From an EXIF block, with or without the mark before it. A damaged one gives 1, as it costs no pixels.
int exif_orientation(std::string_view exif);

// As much of the range as there is.
inline std::string_view slice(std::string_view bytes, size_t start, size_t size = std::string_view::npos) {
  return bytes.substr(std::min(start, bytes.size()), size);
}

// Of up to four bytes.
inline uint32_t big_endian(std::string_view bytes) {
  uint32_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

inline uint32_t little_endian(std::string_view bytes) {
  uint32_t number = 0;
  for (size_t i = bytes.size(); i-- > 0;) number = number << 8 | static_cast<unsigned char>(bytes[i]);
  return number;
}

}  // namespace octavo::media
