// Puts each image's tokens where a prompt has its placeholder. Errors are InvalidArgument, by default for "prompt".

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "media/prepared.h"

namespace octavo::media {

// As a Request takes them.
struct Prompt {
  std::vector<TokenId> tokens;
  std::vector<ImageRun> images;
};

// Before any image is fetched: that there are as many placeholders as images.
void check_placeholders(std::string_view text, const Recipe& recipe, size_t images);

Prompt expand_text(std::string_view text, bool add_special_tokens, std::span<const PreparedImage> images,
                   const Recipe& recipe, const Tokenizer& tokenizer);

// Gives the ids that the same prompt would have as text. Those that are expanded already stay as they are.
// `tokenizer` may be null if the images have no text around them.
Prompt expand_tokens(std::span<const TokenId> tokens, std::span<const PreparedImage> images, const Recipe& recipe,
                     const Tokenizer* tokenizer);

// That a prompt with images leaves the context room for a token. The error gives the images' share.
void check_fit(const Prompt& prompt, int max_model_len, const char* field = "prompt");

size_t count_occurrences(std::string_view text, std::string_view part);

}  // namespace octavo::media
