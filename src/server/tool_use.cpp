#include "server/tool_use.h"

#include "base/random_id.h"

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
  return format.has_short_ids ? random_id("", 9) : random_id(prefix, 16);
}

}  // namespace octavo::server
