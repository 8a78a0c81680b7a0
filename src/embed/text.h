#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/export.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::embed {

// A model's tokenizer and chat template, as transformers has them together. It may outlive the model,
// and any thread may use it.
class OCTAVO_PRIVATE_EXPORT Text {
 public:
  Text(Tokenizer tokenizer, std::filesystem::path folder, std::optional<ChatTemplate> chat_template);

  // See Tokenizer.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  std::string decode(const std::vector<TokenId>& tokens, bool skip_special_tokens) const;
  int size() const;
  std::string token_name(TokenId token) const;
  std::string token_bytes(TokenId token) const;

  const std::filesystem::path& folder() const { return folder_; }
  // Roles such as "eos_token", each with its token. The role of one that has none is empty.
  std::vector<std::pair<std::string, std::string>> special_tokens() const;

  // Empty if there is none.
  std::string template_source() const;
  // From a JSON object of `messages`, `tools`, `documents`, `chat_template`, `add_generation_prompt`,
  // `continue_final_message` and `variables`. Unlike a chat request's, these messages reach the template as they are.
  std::string apply_template(std::string_view arguments) const;

 private:
  Tokenizer tokenizer_;
  std::filesystem::path folder_;
  std::optional<ChatTemplate> chat_template_;
};

}  // namespace octavo::embed
