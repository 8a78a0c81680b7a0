#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/chat_settings.h"
#include "server/field.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::server {

// The engine, with what the protocols need beside it.
class ServedModel {
 public:
  // `root` is the model as the user gave it, and its name if `names` is empty. Throws LoadError if
  // `template_source` is unusable; the model's own template being so costs only chat.
  ServedModel(Engine& engine, std::string root, std::vector<std::string> names,
              const std::optional<std::string>& template_source, ChatSettings chat_settings);

  Engine& engine() const { return engine_; }
  const std::string& root() const { return root_; }
  // Replies give the first.
  const std::vector<std::string>& names() const { return names_; }
  const ChatSettings& chat_settings() const { return chat_settings_; }
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }

  // Throws UnknownModel if a request's `model` is present and is none of the names.
  void check_name(const Field& name) const;

  // If there is none, these throw InvalidArgument, naming the field that needs one.
  const Tokenizer& tokenizer_for(const Field& field) const;
  // `source` is the request's own template, if it has one.
  ChatTemplate chat_template_for(const Field& field, const Field& source) const;

 private:
  Engine& engine_;
  std::string root_;
  std::vector<std::string> names_;
  ChatSettings chat_settings_;
  std::optional<ChatTemplate> chat_template_;
  std::string why_no_template_ = "the model has no chat template";
};

}  // namespace octavo::server
