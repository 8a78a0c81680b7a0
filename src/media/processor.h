#pragma once

#include <filesystem>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/turns.h"
#include "media/fetch.h"
#include "media/prompt.h"
#include "media/source.h"

namespace octavo::media {

// The flags and the environment, checked before any model is read. Throws InvalidArgument.
struct Settings {
  explicit Settings(const MediaOptions& options);

  Fetcher fetcher;
  Config arguments;
  uint64_t cache_bytes;
  int64_t max_pixels;
};

// What a processor must know of its model.
struct Target {
  std::filesystem::path folder;
  Config config;
  TileShape tile;
  int max_images = 0;
  int max_model_len = 0;
  const Tokenizer* tokenizer = nullptr;  // May be null. It must outlive the processor.
};

// The images of one prompt.
struct Attachments {
  std::span<const ImageSource> images;
  const Json* arguments = nullptr;  // The request's own mm_processor_kwargs, which overrule the flag's.
  std::stop_token stop;
};

// Turns a prompt and its images into what the engine takes. Any thread may use it.
class Processor {
 public:
  // Throws LoadError if the model's files do not tell how, and InvalidArgument if the flag's arguments do not suit it.
  Processor(Target target, Settings settings);

  const std::string& placeholder() const { return recipe_.placeholder.text; }

  // These may wait for the network. They throw InvalidArgument, for "prompt" or "mm_processor_kwargs".
  // Text needs a tokenizer.
  Prompt read(std::string_view text, bool add_special_tokens, const Attachments& attachments) const;
  Prompt read(std::span<const TokenId> tokens, const Attachments& attachments) const;

 private:
  // A request's way of preparing images.
  struct Method {
    Recipe recipe;
    std::string name;  // Tells it from the others.
  };

  Recipe recipe_for(const Config& arguments) const;
  Method choose_method(const Attachments& attachments) const;
  std::vector<PreparedImage> load_all(const Attachments& attachments, const Method& method) const;
  PreparedImage load(const ImageSource& source, const Method& method, const std::stop_token& stop) const;

  const Target target_;
  const Settings settings_;
  const Config processor_config_;
  Recipe recipe_;
  mutable PreparedCache cache_;

  // Of all requests together. This bounds the memory of whole bitmaps, and the cores that a model on the CPU loses.
  mutable Turns decoding_{4};
};

}  // namespace octavo::media
