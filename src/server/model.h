#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "media/processor.h"
#include "server/adapters.h"
#include "server/chat_settings.h"
#include "server/field.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::server {

// The flags that a ServedModel follows, checked before the slow work of loading. Throws InvalidArgument or LoadError.
struct ModelSettings {
  ModelSettings(const EngineOptions& engine, const ServerOptions& server);

  std::string root;                // The model as the user gave it.
  std::vector<std::string> names;  // Never empty.
  std::optional<std::string> template_source;
  ChatSettings chat;
  media::Settings media;
  std::vector<LoraModule> lora_modules;
  bool allows_lora_updates;
  bool allows_controls;
};

// The engine, with what the protocols need beside it.
class ServedModel {
 public:
  // Throws LoadError or InvalidArgument for what the flags name. The model's own template or processor being
  // unusable costs only chat or images.
  ServedModel(Engine& engine, ModelSettings settings);

  Engine& engine() const { return engine_; }
  const std::string& root() const { return settings_.root; }
  const std::vector<std::string>& names() const { return settings_.names; }
  const ChatSettings& chat_settings() const { return settings_.chat; }
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }
  bool takes_images() const { return processor_.has_value(); }
  bool allows_lora_updates() const { return settings_.allows_lora_updates; }
  bool allows_controls() const { return settings_.allows_controls; }
  Adapters& adapters() const { return adapters_; }

  // The one that a request's `model` names, or null for the model itself. Throws UnknownModel.
  std::shared_ptr<const Adapter> adapter_for(const Field& name) const;
  // What the reply calls it: an adapter by its name, and the model by its first.
  std::string name_in_reply(const Field& name) const;

  // If there is none, these throw InvalidArgument, naming the field that needs one.
  const Tokenizer& tokenizer_for(const Field& field) const;
  const media::Processor& processor_for(const char* field) const;
  // `source` is the request's own template, if it has one.
  ChatTemplate chat_template_for(const Field& field, const Field& source) const;

 private:
  void load_template();
  void load_processor();
  bool is_model(const std::string& name) const;

  Engine& engine_;
  const ModelSettings settings_;
  std::optional<ChatTemplate> chat_template_;
  std::string why_no_template_ = "the model has no chat template";
  std::optional<media::Processor> processor_;
  std::string why_no_images_;
  mutable Adapters adapters_;
};

// A request to a route.
struct Call {
  const ServedModel& model;
  Field body;
  std::stop_token stop;  // Tells whatever waits that the client has gone.
};

}  // namespace octavo::server
