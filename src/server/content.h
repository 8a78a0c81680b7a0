// The `content` of a chat's messages: text and images. Bad ones throw InvalidArgument.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "media/source.h"
#include "server/field.h"
#include "server/model.h"

namespace octavo::server {

// Where a part has its text, if it is of such a kind.
Field text_of_part(const Field& part);

bool is_image_part(const Field& part);
std::string url_of_part(const Field& part);

// Whether a request's conversation may have an image, in any of the protocols.
bool mentions_images(const Field& body);

// Its text alone, as one string.
std::string text_of_content(const Field& content);

// Rewrites contents as a template wants them, and collects their images.
class ContentReader {
 public:
  // Each part of the type "image_pil" stands for the next of `attached`.
  ContentReader(const ServedModel& model, bool as_parts, std::span<const media::ImageSource> attached)
      : model_(model), as_parts_(as_parts), attached_(attached) {}

  // A list of parts, where an image is {"type": "image"}; or else a string.
  Json read(const Field& content);

  const std::vector<media::ImageSource>& images() const { return images_; }

 private:
  void add_image(const Field& part);
  std::string with_placeholders(const Field& content, size_t images) const;

  const ServedModel& model_;
  bool as_parts_;
  std::span<const media::ImageSource> attached_;
  std::vector<media::ImageSource> images_;
};

}  // namespace octavo::server
