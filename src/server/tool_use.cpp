#include "server/tool_use.h"

#include <random>

namespace octavo::server {

std::vector<TokenId> marker_tokens(const parsers::ReplySyntax& syntax, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  for (const std::string_view marker : syntax.markers()) {
    for (const TokenId token : tokenizer.encode(marker, false)) {
      if (tokenizer.token_name(token) == marker) tokens.push_back(token);
    }
  }
  return tokens;
}

std::string new_call_id(const parsers::ToolFormat& format, std::string_view prefix) {
  constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::random_device entropy;
  std::uniform_int_distribution<size_t> digit(0, kDigits.size() - 1);
  std::string id(format.has_short_ids ? "" : prefix);
  for (int left = format.has_short_ids ? 9 : 16; left > 0; --left) id += kDigits[digit(entropy)];
  return id;
}

}  // namespace octavo::server
