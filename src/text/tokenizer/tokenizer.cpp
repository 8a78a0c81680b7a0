#include "text/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/pipeline.h"

namespace octavo {
namespace {

using tokenizer::Piece;
using tokenizer::PieceSink;
using tokenizer::Pipeline;

// Positions in a word are 32 bits, and normalization can lengthen a text elevenfold.
constexpr size_t kMaxTextBytes = size_t{1} << 27;
constexpr size_t kLongTextBytes = 256 << 10;

// Appends the added tokens to `ids`, and passes the text between them on.
void match_added(const tokenizer::AddedTokenMatcher& matcher, Piece piece, std::vector<TokenId>& ids,
                 const PieceSink& sink) {
  for (const auto& [range, id] : matcher.split(piece.text)) {
    if (id != tokenizer::kNoToken) {
      ids.push_back(id);
    } else {
      sink({piece.text.substr(range.begin, range.end - range.begin), piece.starts_input && range.begin == 0});
    }
  }
}

// `tokenizers` judges a run of <0xNN> tokens as a whole: one flaw makes U+FFFD of every byte.
std::string decode_with_fallback(const Pipeline& pipeline, std::span<const TokenId> tokens, bool skip_special_tokens) {
  std::string text;
  std::string run;
  const auto end_run = [&] {
    if (is_utf8(run)) {
      text += run;
    } else {
      for (size_t i = 0; i < run.size(); ++i) text += kReplacementCharacter;
    }
    run.clear();
  };
  for (bool is_first = true; const TokenId token : tokens) {
    const auto piece = pipeline.text_of(token, skip_special_tokens, is_first);
    if (!piece) continue;
    is_first = false;
    if (!piece->is_fallback_byte) end_run();
    (piece->is_fallback_byte ? run : text) += piece->bytes;
  }
  end_run();
  pipeline.decoder.strip_start(text);
  return text;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : pipeline_(std::make_shared<const Pipeline>(tokenizer::load_pipeline(folder))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (text.size() > kMaxTextBytes) {
    throw InvalidArgument("prompt", "the text is longer than {}", format_bytes(kMaxTextBytes));
  }
  if (!is_utf8(text)) throw InvalidArgument("prompt", "the text is not valid UTF-8");
  const Pipeline& pipeline = *pipeline_;
  const Turns::Turn turn = text.size() > kLongTextBytes ? pipeline.long_texts->take() : nullptr;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = pipeline.prefix;

  tokenizer::Bpe::Scratch scratch;
  PieceSink encode_words = [&](Piece word) { pipeline.model.encode(word.text, scratch, ids); };
  for (size_t i = pipeline.pre_tokenizers.size(); i-- > 0;) {
    encode_words = [&stage = pipeline.pre_tokenizers[i], next = std::move(encode_words)](Piece piece) {
      stage(piece, next);
    };
  }
  match_added(pipeline.raw_tokens, {text, true}, ids, [&](Piece raw) {
    match_added(pipeline.normalized_tokens, {pipeline.normalize(raw.text), raw.starts_input}, ids, encode_words);
  });

  if (add_special_tokens) ids.insert(ids.end(), pipeline.suffix.begin(), pipeline.suffix.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  if (pipeline_->decoder.bytes == tokenizer::Decoder::Bytes::kFallback) {
    return decode_with_fallback(*pipeline_, tokens, skip_special_tokens);
  }
  Detokenizer detokenizer(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.push(token);
  return text + detokenizer.finish();
}

int Tokenizer::size() const { return pipeline_->size; }

std::optional<TokenId> Tokenizer::eos_token() const { return pipeline_->eos_token; }

std::string Tokenizer::token_name(TokenId token) const { return std::string(pipeline_->name_of(token)); }

std::string Tokenizer::token_bytes(TokenId token) const {
  return pipeline_->text_of(token, false).value_or(tokenizer::TokenText{}).bytes;
}

std::string Tokenizer::first_token_bytes(TokenId token) const {
  std::string bytes = pipeline_->text_of(token, false, true).value_or(tokenizer::TokenText{}).bytes;
  pipeline_->decoder.strip_start(bytes);
  return bytes;
}

bool Tokenizer::is_special(TokenId token) const {
  const auto added = pipeline_->added_tokens.find(token);
  return added != pipeline_->added_tokens.end() && added->second.special;
}

}  // namespace octavo
