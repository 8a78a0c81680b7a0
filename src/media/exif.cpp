#include "media/codecs.h"

namespace octavo::media {

// The block is a TIFF file: a byte order, the place of a directory, and there a count of 12-byte entries.
int exif_orientation(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntrySize = 12;

  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  if (!exif.starts_with("II") && !exif.starts_with("MM")) return 1;
  const auto number = [&](size_t start, size_t size) {
    return (exif.front() == 'I' ? little_endian : big_endian)(slice(exif, start, size));
  };
  const size_t directory = number(4, 4);
  const size_t end = std::min(directory + 2 + kEntrySize * number(directory, 2), exif.size());
  for (size_t entry = directory + 2; entry + kEntrySize <= end; entry += kEntrySize) {
    if (number(entry, 2) != kOrientationTag) continue;
    return static_cast<int>(number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2));
  }
  return 1;
}

}  // namespace octavo::media
