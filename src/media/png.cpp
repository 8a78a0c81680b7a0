#include <png.h>

#include <new>

#include "base/error.h"
#include "media/codecs.h"

namespace octavo::media {
namespace {

// What a row may take of the file, beyond twice its size. libpng would otherwise inflate whatever
// follows the last one, which can be a thousand times as large as the file.
constexpr size_t kSpareBytesPerRow = 256 << 10;

// It may come after the pixels, where libpng is never asked to read.
std::string_view find_exif(std::string_view file) {
  constexpr size_t kSignatureSize = 8;
  constexpr size_t kFrameSize = 12;  // A chunk's length, type and checksum.
  for (size_t chunk = kSignatureSize; chunk + kFrameSize <= file.size();) {
    const size_t size = big_endian(file.substr(chunk, 4));
    if (file.substr(chunk + 4, 4) == "eXIf") return file.substr(chunk + 8, size);
    chunk += kFrameSize + size;
  }
  return {};
}

class PngReader {
 public:
  explicit PngReader(std::string_view file) : rest_(file), allowance_(file.size()) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Bitmap read(int64_t max_pixels) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, give_bytes);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Skips all but the pixels, the palette and its transparency, so that no text or profile is inflated.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    const Size size = checked_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_), max_pixels);

    allowance_per_row_ = 2 * png_get_rowbytes(png_, info_) + kSpareBytesPerRow;
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    std::vector<uint8_t> pixels = read_rows(size.height, passes);
    if (png_get_channels(png_, info_) == 4) return over_white(size, std::move(pixels));
    return {size, std::move(pixels)};
  }

 private:
  std::vector<uint8_t> read_rows(int height, int passes) {
    const size_t row_size = png_get_rowbytes(png_, info_);
    std::vector<uint8_t> pixels(row_size * height);
    for (int row = 0; row < passes * height; ++row) {
      allowance_ = allowance_per_row_;
      png_read_row(png_, &pixels[row % height * row_size], nullptr);
    }
    return pixels;
  }

  static void give_bytes(png_structp png, png_bytep out, size_t size) {
    PngReader& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (size > self.rest_.size()) throw Error("the PNG is truncated");
    if (size > self.allowance_) throw Error("the PNG has far more data than its pixels need");
    std::copy_n(self.rest_.begin(), size, out);
    self.rest_.remove_prefix(size);
    self.allowance_ -= size;
  }

  [[noreturn]] static void fail(png_structp /*png*/, const char* message) {
    throw Error("the PNG cannot be decoded: {}", message);
  }
  static void ignore(png_structp /*png*/, const char* /*message*/) {}

  std::string_view rest_;
  size_t allowance_;
  size_t allowance_per_row_ = 0;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, ignore);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Decoded decode_png(std::string_view file, int64_t max_pixels) {
  return {PngReader(file).read(max_pixels), exif_orientation(find_exif(file))};
}

}  // namespace octavo::media
