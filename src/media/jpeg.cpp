// Each of these needs the one before it.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>

#include "base/error.h"
#include "media/codecs.h"

namespace octavo::media {
namespace {

// Each takes a pass over the image, however few bytes it has. Encoders write about ten.
constexpr int kMaxScans = 64;
constexpr int kExifSegment = JPEG_APP0 + 1;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    jpeg_create_decompress(&jpeg_);
    jpeg_.client_data = this;
    jpeg_.progress = &progress_;
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  Decoded read(std::string_view file, int64_t max_pixels) {
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&jpeg_, kExifSegment, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    const Size size = checked_size(jpeg_.image_width, jpeg_.image_height, max_pixels);
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);

    Bitmap bitmap = Bitmap::filled(size);
    std::vector<uint8_t> inks(has_inks ? 4 * size.width : 0);
    for (int y = 0; y < size.height; ++y) {
      uint8_t* row = has_inks ? inks.data() : bitmap.at(0, y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (has_inks) mix_inks(inks, bitmap.at(0, y));
    }
    // Some cameras leave out the last marker. Only a lone Huffman scan shows for itself that it is whole.
    if (has_ended_ && (jpeg_has_multiple_scans(&jpeg_) || jpeg_.arith_code)) throw Error("the JPEG is truncated");
    return {std::move(bitmap), orientation()};
  }

 private:
  static JpegReader& of(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void fail(j_common_ptr jpeg) {
    if (jpeg->client_data != nullptr && of(jpeg).has_ended_) throw Error("the JPEG is truncated");
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    throw Error("the JPEG cannot be decoded: {}", message.data());
  }

  // libjpeg would fill in lost pixels with grey. The other warnings are about harmless oddities.
  static void warn(j_common_ptr jpeg, int /*level*/) {
    switch (jpeg->err->msg_code) {
      case JWRN_JPEG_EOF: of(jpeg).has_ended_ = true; return;
      case JWRN_ARITH_BAD_CODE:
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC: fail(jpeg);
      default: return;
    }
  }

  static void count_scans(j_common_ptr jpeg) {
    if (of(jpeg).jpeg_.input_scan_number > kMaxScans) throw Error("the JPEG has more than {} scans", kMaxScans);
  }

  // By Adobe's convention, which every writer follows, a stored 255 is no ink.
  static void mix_inks(const std::vector<uint8_t>& inks, uint8_t* rgb) {
    for (size_t x = 0; x < inks.size() / 4; ++x) {
      for (size_t c = 0; c < 3; ++c) rgb[3 * x + c] = (inks[4 * x + c] * inks[4 * x + 3] + 127) / 255;
    }
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view segment(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (segment.starts_with(kExifMark)) return exif_orientation(segment);
    }
    return 1;
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{count_scans};
  bool has_ended_ = false;  // The decoder has asked for more than the file has.
};

}  // namespace

Decoded decode_jpeg(std::string_view file, int64_t max_pixels) { return JpegReader().read(file, max_pixels); }

}  // namespace octavo::media
