#include "text/tokenizer/detokenizer.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

namespace octavo {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool skip_special_tokens,
                         std::span<const TokenId> kept)
    : pipeline_(tokenizer.pipeline_.get()),
      skip_special_tokens_(skip_special_tokens),
      kept_(kept),
      at_start_(std::ranges::none_of(
          prompt, [&](TokenId token) { return pipeline_->text_of(token, skip_special_tokens).has_value(); })) {}

std::string Detokenizer::push(TokenId token) {
  const bool is_kept = std::ranges::find(kept_, token) != kept_.end();
  auto piece = pipeline_->text_of(token, skip_special_tokens_ && !is_kept, at_start_);
  if (!piece) return {};
  if (std::exchange(at_start_, false)) pipeline_->decoder.strip_start(piece->bytes);
  held_ += piece->bytes;

  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const auto [status, size] = scan_utf8(rest);
    if (status == Utf8Scan::kIncomplete) break;
    if (status == Utf8Scan::kValid) {
      text += rest.substr(0, size);
    } else {
      text += replacement_for(size);
    }
    rest.remove_prefix(size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Detokenizer::finish() { return held_.empty() ? "" : replacement_for(std::exchange(held_, {}).size()); }

// For the bytes of one broken character.
std::string Detokenizer::replacement_for(size_t bytes) const {
  const size_t count = pipeline_->decoder.bytes == tokenizer::Decoder::Bytes::kFallback ? bytes : 1;
  std::string text;
  for (size_t i = 0; i < count; ++i) text += kReplacementCharacter;
  return text;
}

}  // namespace octavo
