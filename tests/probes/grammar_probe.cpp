// Compiles structured outputs, and follows their masks.

#include <algorithm>
#include <random>

#include "probe.h"
#include "text/grammar/compiler.h"

namespace octavo {
namespace {

class GrammarProbe {
 public:
  Json answer(const Json& request) {
    const Json& call = request.at("call");
    if (call == "load") return load(request);
    if (call == "compile") {
      const auto prompt = request.at("prompt").get<std::vector<TokenId>>();
      make_ = compiler_->compile(read_structured_outputs(request.at("outputs"), "outputs"), {prompt, {end_}});
      return true;
    }
    if (call == "walk") return walk(request.at("seed"), request.at("limit"), request.at("favoured"));
    const auto tokens = request.at("ids").get<std::vector<TokenId>>();
    const std::unique_ptr<TokenFilter> filter = make_();
    for (const TokenId token : tokens) {
      if (!has(mask_of(*filter), token)) return false;
      filter->accept(token);
    }
    return call == "allowed" ? Json(members_of(mask_of(*filter))) : Json(has(mask_of(*filter), end_));
  }

 private:
  using Mask = std::vector<uint32_t>;

  static bool has(const Mask& mask, TokenId token) { return (mask[token / 32] & mask_bit(token)) != 0; }

  int load(const Json& request) {
    const Tokenizer tokenizer(request.at("folder").get<std::string>());
    size_ = tokenizer.size() + request.value("padding", 0);
    end_ = request.at("end");
    compiler_ = std::make_unique<grammar::Compiler>(tokenizer, size_);
    return size_;
  }

  Mask mask_of(TokenFilter& filter) const {
    Mask mask(mask_words(size_), ~0U);
    filter.restrict(mask);
    return mask;
  }

  std::vector<TokenId> members_of(const Mask& mask) const {
    std::vector<TokenId> tokens;
    for (TokenId token = 0; token < size_; ++token) {
      if (has(mask, token)) tokens.push_back(token);
    }
    return tokens;
  }

  // Random tokens that the masks allow, or null if they do not end in time. A third are from `favoured`.
  Json walk(uint32_t seed, size_t limit, const std::vector<TokenId>& favoured) const {
    std::mt19937 random(seed);
    const std::unique_ptr<TokenFilter> filter = make_();
    for (std::vector<TokenId> tokens; tokens.size() < limit; filter->accept(tokens.back())) {
      const Mask mask = mask_of(*filter);
      std::vector<TokenId> options = random() % 3 == 0 ? favoured : std::vector<TokenId>();
      std::erase_if(options, [&](TokenId token) { return !has(mask, token); });
      if (options.empty()) options = members_of(mask);
      if (options.empty()) throw Error("a dead end after {}", Json(tokens).dump());
      const TokenId token = options[random() % options.size()];
      if (token == end_) return tokens;
      tokens.push_back(token);
    }
    return nullptr;
  }

  int size_ = 0;
  TokenId end_ = 0;
  std::unique_ptr<grammar::Compiler> compiler_;
  std::function<std::unique_ptr<TokenFilter>()> make_;
};

}  // namespace
}  // namespace octavo

int main() { return octavo::serve_lines<octavo::GrammarProbe>(); }
