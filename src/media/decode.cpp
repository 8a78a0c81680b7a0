#include "media/decode.h"

#include <array>

#include "base/error.h"
#include "media/codecs.h"

namespace octavo::media {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view name;
  Decoded (*decode)(std::string_view, int64_t) = nullptr;
};

// Those without a decoder are what people send by mistake.
constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\xFF\xD8\xFF", "JPEG", decode_jpeg},
    {0, "\x89PNG\r\n\x1A\n", "PNG", decode_png},
    {8, "WEBP", "WebP", decode_webp},
    {0, "GIF8", "GIF"},
    {0, "BM", "BMP"},
    {0, "II*\0"sv, "TIFF"},
    {0, "MM\0*"sv, "TIFF"},
    {4, "ftypavi", "AVIF"},
    {4, "ftyphei", "HEIC"},
    {4, "ftypmif1", "HEIF"},
    {4, "ftyp", "MP4"},
    {0, "\xFF\x0A", "JPEG XL"},
    {4, "JXL ", "JPEG XL"},
    {4, "jP  ", "JPEG 2000"},
    {0, "%PDF", "PDF"},
    {0, "<svg", "SVG"},
    {0, "<?xml", "XML or SVG"},
    {0, "<", "HTML"},
});

}  // namespace

Bitmap decode_image(std::string_view file, int64_t max_pixels) {
  if (file.empty()) throw Error("it is empty");
  std::string_view name = "unknown";
  for (const Signature& signature : kSignatures) {
    if (!slice(file, signature.offset).starts_with(signature.bytes)) continue;
    name = signature.name;
    if (signature.decode == nullptr) break;
    Decoded decoded = signature.decode(file, max_pixels);
    return upright(std::move(decoded.bitmap), decoded.orientation);
  }
  throw Error("its format is {}, and only JPEG, PNG and WebP are supported", name);
}

}  // namespace octavo::media
