// Decoders, resampling, processors and the check of addresses. Pixels come back in a file.

#include <fstream>
#include <optional>

#include "base/file.h"
#include "media/decode.h"
#include "media/processor.h"
#include "net/address.h"
#include "net/http.h"
#include "probe.h"

namespace octavo::media {
namespace {

void write(std::ofstream& file, const std::vector<uint8_t>& bytes) {
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

class Probe {
 public:
  Json answer(const Json& request) {
    const std::string call = request.at("call");
    if (call == "is_public") return is_public_address(request.at("address"));
    if (call == "get") return get(request);
    if (call == "load") return load(request);
    std::ofstream out(request.at("out").get<std::string>(), std::ios::binary);
    if (call == "read") return read(request, out);
    Bitmap bitmap = decode_image(read_file(request.at("file").get<std::string>()), kDefaultMaxPixels);
    if (call == "resize") {
      bitmap = resize(bitmap, {request.at("width"), request.at("height")}, request.at("filter").get<Filter>());
    }
    write(out, bitmap.pixels);
    return {bitmap.size.width, bitmap.size.height};
  }

 private:
  static Json get(const Json& request) {
    const Url url = *Url::parse(request.at("url").get<std::string>());
    return HttpExchange("GET", url, {}, std::chrono::minutes(1), "", nullptr, request.at("address")).status();
  }

  Json load(const Json& request) {
    const std::filesystem::path folder = request.at("folder").get<std::string>();
    processor_.reset();
    tokenizer_.emplace(folder);
    const TileShape tile{request.at("side"), request.at("features")};
    const MediaOptions options{.mm_processor_kwargs = to_text(request.value("kwargs", Json::object())),
                               .mm_processor_cache_gb = request.value("cache_gb", 1.0)};
    processor_.emplace(Target{folder, Config::load(folder / "config.json"), tile, 8, 1 << 20, &*tokenizer_},
                       Settings(options));
    return true;
  }

  Json read(const Json& request, std::ofstream& out) {
    std::vector<ImageSource> images;
    for (const Json& url : request.at("urls")) images.emplace_back(ImageUrl{url});
    const Attachments attachments{images, request.contains("kwargs") ? &request.at("kwargs") : nullptr};
    const Json& given = request.at("prompt");
    const Prompt prompt = given.is_string() ? processor_->read(given.get<std::string>(), true, attachments)
                                            : processor_->read(given.get<std::vector<TokenId>>(), attachments);
    Json reply = {{"tokens", prompt.tokens}};
    for (const auto& [image, first, begin, end] : prompt.images) {
      reply["runs"].push_back({begin, end});
      if (first > 0) continue;
      for (const auto& tile : image->tiles) write(out, tile->pixels);
      reply["scale"] = image->tiles.front()->scale;
      reply["offset"] = image->tiles.front()->offset;
      reply["is_reused"].push_back(std::ranges::count(seen_, image) > 0);
      seen_.push_back(image);
    }
    return reply;
  }

  std::optional<Tokenizer> tokenizer_;
  std::optional<Processor> processor_;
  std::vector<std::shared_ptr<const Image>> seen_;
};

}  // namespace
}  // namespace octavo::media

int main() { return octavo::serve_lines<octavo::media::Probe>(); }
