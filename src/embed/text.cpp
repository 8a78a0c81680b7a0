#include "embed/text.h"

#include "base/error.h"
#include "server/field.h"
#include "text/tokenizer/config.h"

namespace octavo::embed {

Text::Text(Tokenizer tokenizer, std::filesystem::path folder, std::optional<ChatTemplate> chat_template)
    : tokenizer_(std::move(tokenizer)), folder_(std::move(folder)), chat_template_(std::move(chat_template)) {}

std::vector<TokenId> Text::encode(std::string_view text, bool add_special_tokens) const {
  return tokenizer_.encode(text, add_special_tokens);
}

std::string Text::decode(const std::vector<TokenId>& tokens, bool skip_special_tokens) const {
  return tokenizer_.decode(tokens, skip_special_tokens);
}

int Text::size() const { return tokenizer_.size(); }

std::string Text::token_name(TokenId token) const { return tokenizer_.token_name(token); }

std::string Text::token_bytes(TokenId token) const { return tokenizer_.token_bytes(token); }

std::vector<std::pair<std::string, std::string>> Text::special_tokens() const {
  const tokenizer::Config config = tokenizer::read_config(folder_);
  std::vector<std::pair<std::string, std::string>> tokens;
  tokens.reserve(config.named_tokens.size() + config.extra_special_tokens.size());
  for (const auto& [role, token] : config.named_tokens) tokens.emplace_back(role, token.content);
  for (const tokenizer::AddedToken& token : config.extra_special_tokens) tokens.emplace_back("", token.content);
  return tokens;
}

std::string Text::template_source() const { return std::string(chat_template_ ? chat_template_->source() : ""); }

std::string Text::apply_template(std::string_view arguments) const {
  const auto given = server::Field::parse(arguments);
  if (given["messages"].size() == 0) given["messages"].refuse("a conversation needs a message");
  std::optional<ChatTemplate> chosen = chat_template_;
  if (const server::Field source = given["chat_template"]) {
    try {
      chosen = ChatTemplate::load(folder_, source.as<std::string>());
    } catch (const LoadError& error) {
      throw InvalidArgument(source.path(), "{}", error.what());
    }
  }
  if (!chosen) throw InvalidArgument("chat_template", "the model has no usable chat template: give a chat_template");

  const auto list = [&](const char* name) { return given[name].size() == 0 ? nullptr : given[name].json(); };
  const ChatOptions options = {.add_generation_prompt = given["add_generation_prompt"].value_or(false),
                               .continue_final_message = given["continue_final_message"].value_or(false),
                               .tools = list("tools"),
                               .documents = list("documents"),
                               .variables = given["variables"].json()};
  if (options.add_generation_prompt && options.continue_final_message) {
    given["continue_final_message"].refuse("so is add_generation_prompt");
  }
  return chosen->render(*given["messages"].json(), options);
}

}  // namespace octavo::embed
