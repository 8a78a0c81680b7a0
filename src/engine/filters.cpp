#include "engine/filters.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/jobs.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {
namespace {

using Tokens = std::vector<TokenId>;

class AllowedTokens final : public TokenFilter {
 public:
  explicit AllowedTokens(std::shared_ptr<const std::vector<uint32_t>> allowed) : allowed_(std::move(allowed)) {}

  void restrict(TokenMask mask) override { std::ranges::transform(mask, *allowed_, mask.begin(), std::bit_and()); }
  void accept(TokenId /*token*/) override {}
  void take_back(int /*count*/) override {}

 private:
  std::shared_ptr<const std::vector<uint32_t>> allowed_;
};

// Forbids the token that would complete a word.
class BadWords final : public TokenFilter {
 public:
  explicit BadWords(std::shared_ptr<const std::vector<Tokens>> words) : words_(std::move(words)) {}

  void restrict(TokenMask mask) override {
    for (const Tokens& word : *words_) {
      const bool is_begun =
          word.size() <= output_.size() + 1 && std::equal(word.rbegin() + 1, word.rend(), output_.rbegin());
      if (is_begun) mask[word.back() / 32] &= ~mask_bit(word.back());
    }
  }
  void accept(TokenId token) override { output_.push_back(token); }
  void take_back(int count) override { output_.resize(output_.size() - count); }

 private:
  std::shared_ptr<const std::vector<Tokens>> words_;
  Tokens output_;
};

// For min_tokens. It comes after the other filters, and yields if they leave nothing but an ending.
class NoEarlyEnd final : public TokenFilter {
 public:
  NoEarlyEnd(std::shared_ptr<const Tokens> endings, int min_tokens) : endings_(std::move(endings)), due_(min_tokens) {}

  void restrict(TokenMask mask) override {
    if (due_ <= 0) return;
    Tokens removed;
    for (const TokenId token : *endings_) {
      if ((mask[token / 32] & mask_bit(token)) != 0) removed.push_back(token);
      mask[token / 32] &= ~mask_bit(token);
    }
    if (std::ranges::any_of(mask, [](uint32_t word) { return word != 0; })) return;
    for (const TokenId token : removed) mask[token / 32] |= mask_bit(token);
  }
  void accept(TokenId /*token*/) override { --due_; }
  void take_back(int count) override { due_ += count; }

 private:
  std::shared_ptr<const Tokens> endings_;
  int due_;
};

template <typename Filter, typename Shared, typename... Rest>
FilterMaker maker_of(Shared shared, Rest... rest) {
  return [shared = std::make_shared<const Shared>(std::move(shared)), rest...] {
    return std::make_unique<Filter>(shared, rest...);
  };
}

std::vector<uint32_t> mask_of(const Tokens& tokens, int vocab_size) {
  std::vector<uint32_t> mask(mask_words(vocab_size));
  for (const TokenId token : tokens) mask[token / 32] |= mask_bit(token);
  return mask;
}

// A word is spelled differently at the start of a text and after a space.
std::vector<Tokens> spellings_of(const std::vector<std::string>& words, const Tokenizer& tokenizer, int vocab_size) {
  std::vector<Tokens> spellings;
  for (const std::string& word : words) {
    const std::string bare = word.substr(word.find_first_not_of(' '));
    for (const std::string& text : {bare, " " + bare}) {
      Tokens tokens = tokenizer.encode(text, false);
      if (!tokens.empty() && tokens.back() < vocab_size) spellings.push_back(std::move(tokens));
    }
  }
  return spellings;
}

}  // namespace

std::vector<FilterMaker> make_filters(const Request& request, const ModelInfo& model, const Tokenizer* tokenizer,
                                      grammar::Compiler* compiler) {
  const SamplingParams& params = request.params;
  std::vector<FilterMaker> filters;
  if (params.allowed_token_ids) {
    filters.push_back(maker_of<AllowedTokens>(mask_of(*params.allowed_token_ids, model.vocab_size)));
  }
  if (!params.bad_words.empty()) {
    if (tokenizer == nullptr) {
      throw InvalidArgument("bad_words", "bad_words needs a tokenizer, which --skip-tokenizer-init leaves out");
    }
    filters.push_back(maker_of<BadWords>(spellings_of(params.bad_words, *tokenizer, model.vocab_size)));
  }
  if (const auto& outputs = params.structured_outputs) {
    const Tokens endings = ending_tokens(params, model);
    if (compiler == nullptr || endings.empty()) {
      throw InvalidArgument(grammar::parameter_of(outputs->field), "{} needs {}", outputs->field,
                            compiler == nullptr ? "a tokenizer, which --skip-tokenizer-init leaves out"
                                                : "a token to end on: this model has none, so give stop_token_ids");
    }
    filters.push_back(
        compiler->compile(*outputs, {request.prompt, endings, params.skip_special_tokens, params.kept_special_tokens}));
  }
  if (!filters.empty() && params.min_tokens > 0) {
    filters.push_back(maker_of<NoEarlyEnd>(ending_tokens(params, model), params.min_tokens));
  }
  return filters;
}

}  // namespace octavo
