#include "server/model.h"

#include <algorithm>

#include "base/log.h"
#include "server/api_error.h"

namespace octavo::server {

ServedModel::ServedModel(Engine& engine, std::string root, std::vector<std::string> names,
                         const std::optional<std::string>& template_source, ChatSettings chat_settings)
    : engine_(engine), root_(std::move(root)), names_(std::move(names)), chat_settings_(std::move(chat_settings)) {
  if (names_.empty()) names_.push_back(root_);
  if (engine.tokenizer() == nullptr) return;
  try {
    chat_template_ = ChatTemplate::load(engine.info().tokenizer_folder, template_source);
  } catch (const LoadError& error) {
    if (template_source) throw LoadError("--chat-template: {}", error.what());
    why_no_template_ = "the model's chat template is unusable";
    log_warning("Chat is off, as {}: {}", why_no_template_, error.what());
  }
}

void ServedModel::check_name(const Field& name) const {
  const auto text = name.value_or<std::string>("");
  if (text.empty() || std::ranges::find(names_, text) != names_.end()) return;
  throw UnknownModel(name.path(), "The model `{:.200}` does not exist.", text);
}

const Tokenizer& ServedModel::tokenizer_for(const Field& field) const {
  if (engine_.tokenizer() == nullptr) field.refuse("with --skip-tokenizer-init only token ids go in and out");
  return *engine_.tokenizer();
}

ChatTemplate ServedModel::chat_template_for(const Field& field, const Field& source) const {
  tokenizer_for(field);
  if (source) {
    if (!chat_settings_.trusts_request_template()) source.refuse("that needs --trust-request-chat-template");
    try {
      return *ChatTemplate::load(engine_.info().tokenizer_folder, source.as<std::string>());
    } catch (const LoadError& error) {
      throw InvalidArgument(source.path(), "{}", error.what());
    }
  }
  if (!chat_template_) throw InvalidArgument(field.path(), "{}: give one with --chat-template", why_no_template_);
  return *chat_template_;
}

}  // namespace octavo::server
