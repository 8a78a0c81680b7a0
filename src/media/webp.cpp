#include <webp/decode.h>

#include "base/error.h"
#include "media/codecs.h"

namespace octavo::media {
namespace {

constexpr size_t kChunkHeaderSize = 8;
constexpr size_t kFileHeaderSize = 12;
constexpr size_t kFrameHeaderSize = 16;

[[noreturn]] void fail() { throw Error("the WebP cannot be decoded"); }

// The content of the first of that type.
std::string_view find_chunk(std::string_view file, std::string_view type) {
  for (size_t chunk = kFileHeaderSize; chunk + kChunkHeaderSize <= file.size();) {
    const size_t size = little_endian(file.substr(chunk + 4, 4));
    if (file.substr(chunk, 4) == type) return file.substr(chunk + kChunkHeaderSize, size);
    chunk += kChunkHeaderSize + size + size % 2;
  }
  return {};
}

const uint8_t* bytes_of(std::string_view data) { return reinterpret_cast<const uint8_t*>(data.data()); }

WebPBitstreamFeatures features_of(std::string_view data) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(bytes_of(data), data.size(), &features) != VP8_STATUS_OK) fail();
  return features;
}

// A still image, and its place on the canvas.
struct Frame {
  std::string_view data;
  int left = 0;
  int top = 0;
};

Frame first_frame(std::string_view file) {
  const std::string_view chunk = find_chunk(file, "ANMF");
  const auto coordinate = [&](size_t start) { return 2 * static_cast<int>(little_endian(slice(chunk, start, 3))); };
  return {slice(chunk, kFrameHeaderSize), coordinate(0), coordinate(3)};
}

}  // namespace

Decoded decode_webp(std::string_view file, int64_t max_pixels) {
  if (file.size() < kChunkHeaderSize + little_endian(file.substr(4, 4))) throw Error("the WebP is truncated");
  const WebPBitstreamFeatures canvas = features_of(file);
  const Size size = checked_size(canvas.width, canvas.height, max_pixels);
  const auto [data, left, top] = canvas.has_animation != 0 ? first_frame(file) : Frame{file};
  const WebPBitstreamFeatures frame = features_of(data);
  if (left + frame.width > size.width || top + frame.height > size.height) fail();

  std::vector<uint8_t> rgba(4 * size.area());
  const size_t start = 4 * (static_cast<size_t>(top) * size.width + left);
  if (WebPDecodeRGBAInto(bytes_of(data), data.size(), &rgba[start], rgba.size() - start, 4 * size.width) == nullptr) {
    fail();
  }
  return {over_white(size, std::move(rgba)), exif_orientation(find_chunk(file, "EXIF"))};
}

}  // namespace octavo::media
