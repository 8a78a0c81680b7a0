#include "text/tokenizer/pipeline.h"

namespace octavo::tokenizer {

std::string Pipeline::normalize(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) result = normalizer(result);
  return result;
}

std::string_view Pipeline::name_of(TokenId id) const {
  const auto added = added_tokens.find(id);
  return added != added_tokens.end() ? added->second.content : model.vocabulary().name(id);
}

std::optional<TokenText> Pipeline::text_of(TokenId id, bool skip_special_tokens, bool is_first) const {
  if (const auto added = added_tokens.find(id); added != added_tokens.end()) {
    const AddedToken& token = added->second;
    if (token.special && skip_special_tokens) return std::nullopt;
    return decoder.text_of(token.normalized ? normalize(token.content) : token.content, is_first);
  }
  const std::string_view name = model.vocabulary().name(id);
  if (name.empty()) return std::nullopt;
  return decoder.text_of(name, is_first);
}

}  // namespace octavo::tokenizer
