#include "server/content.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"

namespace octavo::server {
namespace {

std::vector<Field> parts_of(const Field& content) {
  if (content && !content.is_string() && !content.is_list()) content.refuse_type("a string or a list of parts");
  return content.is_string() ? std::vector{content} : content.items();
}

// vLLM lets an image leave its type out.
std::string type_of(const Field& part) {
  if (part.is_string()) return "text";
  return part["type"].value_or<std::string>(part["image_url"] ? "image_url" : "text");
}

bool has_image(const Json& json) {
  if (!json.is_structured()) return false;
  if (json.contains("image_url") || (json.contains("type") && json["type"] == "image")) return true;
  return std::ranges::any_of(json, has_image);
}

}  // namespace

Field text_of_part(const Field& part) {
  if (part.is_string()) return part;
  const std::string type = type_of(part);
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"];
  if (type == "refusal") return part["refusal"];
  part["type"].refuse("only text and image_url are supported");
}

bool is_image_part(const Field& part) {
  const std::string type = type_of(part);
  return type == "image_url" || type == "input_image" || type == "image_pil";
}

std::string url_of_part(const Field& part) {
  if (const Field file = part["file_id"]) file.refuse("nothing is stored here: give an image_url");
  const Field image = part["image_url"];
  return (image.is_object() ? image["url"] : image).as<std::string>();
}

bool mentions_images(const Field& body) {
  return std::ranges::any_of(std::array{body["messages"], body["input"]},
                             [](const Field& field) { return field && has_image(*field.json()); });
}

std::string text_of_content(const Field& content) {
  std::string text;
  for (const char* separator = ""; const Field& part : parts_of(content)) {
    if (!is_image_part(part)) text += std::exchange(separator, "\n") + text_of_part(part).as<std::string>();
  }
  return text;
}

Json ContentReader::read(const Field& content) {
  const size_t earlier = images_.size();
  Json list = Json::array();
  for (const Field& part : parts_of(content)) {
    if (is_image_part(part)) {
      add_image(part);
      list.push_back(Json::object({{"type", "image"}}));
    } else if (as_parts_) {
      list.push_back({{"type", "text"}, {"text", text_of_part(part).as<std::string>()}});
    }
  }
  if (as_parts_) return list;
  return with_placeholders(content, images_.size() - earlier);
}

void ContentReader::add_image(const Field& part) {
  model_.processor_for("messages");
  if (type_of(part) != "image_pil") {
    images_.emplace_back(media::ImageUrl{url_of_part(part)});
    return;
  }
  if (attached_.empty()) part["type"].refuse("only Python can give those: use image_url");
  images_.push_back(attached_.front());
  attached_ = attached_.subspan(1);
}

// As in vLLM, those that the text does not place itself go before it, each on a line of its own.
std::string ContentReader::with_placeholders(const Field& content, size_t images) const {
  std::string text = text_of_content(content);
  if (images == 0) return text;
  const std::string& placeholder = model_.processor_for("messages").placeholder();
  std::string lines;
  for (size_t i = media::count_occurrences(text, placeholder); i < images; ++i) lines += placeholder + '\n';
  if (text.empty()) lines.pop_back();
  return lines + text;
}

}  // namespace octavo::server
