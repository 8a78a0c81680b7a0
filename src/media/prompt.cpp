// First each placeholder becomes its image's texts, with one filler for each run. Then each filler
// becomes its run. A special token parts the text around it, so one tokenizes as many would.

#include "media/prompt.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace octavo::media {
namespace {

std::string counted(size_t count, std::string_view noun) {
  return format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string name_of(const Marker& marker) { return marker.text.empty() ? format("token {}", marker.id) : marker.text; }

void check_count(size_t placeholders, const Recipe& recipe, size_t images) {
  if (placeholders == images) return;
  throw InvalidArgument("prompt", "the prompt has {} ({}), but comes with {}", counted(placeholders, "placeholder"),
                        name_of(recipe.placeholder), counted(images, "image"));
}

std::string outline_of(const PreparedImage& image, const Recipe& recipe) {
  std::string text = image.texts.front();
  for (const std::string& next : std::span(image.texts).subspan(1)) text += recipe.filler.text + next;
  return text;
}

// In place of a filler that `is_whole`, the tokens have all of its run.
Prompt fill(std::span<const TokenId> tokens, std::span<const PreparedImage> images, TokenId filler, bool is_whole) {
  Prompt prompt;
  auto next = tokens.begin();
  for (const PreparedImage& image : images) {
    const int length = image.tokens() / image.runs();
    for (int first = 0; first < image.tokens(); first += length) {
      const auto run = std::find(next, tokens.end(), filler);
      prompt.tokens.insert(prompt.tokens.end(), next, run);
      next = run + (is_whole ? length : 1);
      if (std::count(run, next, filler) != next - run) {
        throw InvalidArgument("prompt", "an image needs {} tokens in a row at position {} of the prompt", length,
                              prompt.tokens.size());
      }
      const auto begin = static_cast<int>(prompt.tokens.size());
      prompt.images.push_back({image.image, first, begin, begin + length});
      prompt.tokens.resize(begin + length, filler);
    }
  }
  prompt.tokens.insert(prompt.tokens.end(), next, tokens.end());
  return prompt;
}

size_t sum(std::span<const PreparedImage> images, int (PreparedImage::*count)() const) {
  size_t total = 0;
  for (const PreparedImage& image : images) total += (image.*count)();
  return total;
}

Prompt fill_outline(std::span<const TokenId> tokens, std::span<const PreparedImage> images, const Recipe& recipe) {
  const size_t fillers = std::ranges::count(tokens, recipe.filler.id);
  if (const size_t runs = sum(images, &PreparedImage::runs); fillers != runs) {
    throw InvalidArgument("prompt", "the prompt has {} for images' tokens ({}), but its images have {}",
                          counted(fillers, "place"), name_of(recipe.filler), runs);
  }
  return fill(tokens, images, recipe.filler.id, false);
}

// Line breaks at an outline's ends join those of the prompt, so these are taken out and tokenized with it.
void append_outline(std::vector<TokenId>& before, std::string outline, std::span<const TokenId>& after,
                    const Tokenizer& tokenizer) {
  const auto is_breaks = [&](TokenId token) {
    const std::string text = tokenizer.token_bytes(token);
    return !text.empty() && text.find_first_not_of('\n') == std::string::npos;
  };
  for (; outline.starts_with('\n') && !before.empty() && is_breaks(before.back()); before.pop_back()) {
    outline.insert(0, tokenizer.token_bytes(before.back()));
  }
  for (; outline.ends_with('\n') && !after.empty() && is_breaks(after.front()); after = after.subspan(1)) {
    outline += tokenizer.token_bytes(after.front());
  }
  const std::vector<TokenId> tokens = tokenizer.encode(outline, false);
  before.insert(before.end(), tokens.begin(), tokens.end());
}

}  // namespace

size_t count_occurrences(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + part.size())) ++count;
  return count;
}

void check_placeholders(std::string_view text, const Recipe& recipe, size_t images) {
  check_count(count_occurrences(text, recipe.placeholder.text), recipe, images);
}

Prompt expand_text(std::string_view text, bool add_special_tokens, std::span<const PreparedImage> images,
                   const Recipe& recipe, const Tokenizer& tokenizer) {
  check_placeholders(text, recipe, images.size());
  std::string outlined;
  for (const PreparedImage& image : images) {
    const size_t place = text.find(recipe.placeholder.text);
    outlined.append(text.substr(0, place)).append(outline_of(image, recipe));
    text.remove_prefix(place + recipe.placeholder.text.size());
  }
  return fill_outline(tokenizer.encode(outlined.append(text), add_special_tokens), images, recipe);
}

Prompt expand_tokens(std::span<const TokenId> tokens, std::span<const PreparedImage> images, const Recipe& recipe,
                     const Tokenizer* tokenizer) {
  const TokenId filler = recipe.filler.id;
  if (std::cmp_equal(std::ranges::count(tokens, filler), sum(images, &PreparedImage::tokens))) {
    return fill(tokens, images, filler, true);
  }
  check_count(std::ranges::count(tokens, recipe.placeholder.id), recipe, images.size());
  std::vector<TokenId> outlined;
  std::span<const TokenId> rest = tokens;
  for (const PreparedImage& image : images) {
    const auto place = std::ranges::find(rest, recipe.placeholder.id);
    outlined.insert(outlined.end(), rest.begin(), place);
    rest = {place + 1, rest.end()};
    std::string outline = outline_of(image, recipe);
    if (outline == recipe.filler.text) {
      outlined.push_back(filler);
    } else {
      append_outline(outlined, std::move(outline), rest, *tokenizer);
    }
  }
  outlined.insert(outlined.end(), rest.begin(), rest.end());
  return fill_outline(outlined, images, recipe);
}

void check_fit(const Prompt& prompt, int max_model_len, const char* field) {
  if (prompt.images.empty() || std::ssize(prompt.tokens) < max_model_len) return;
  size_t tokens = 0;
  for (const ImageRun& run : prompt.images) tokens += run.end - run.begin;
  throw InvalidArgument(
      field, "the prompt has {} tokens, of which {} are for {}, but the context of {} must hold them and the output",
      prompt.tokens.size(), tokens, counted(std::ranges::count(prompt.images, 0, &ImageRun::first), "image"),
      max_model_len);
}

}  // namespace octavo::media
