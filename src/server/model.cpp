#include "server/model.h"

#include <algorithm>
#include <filesystem>

#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/ranks.h"
#include "net/url.h"
#include "server/api_error.h"

namespace octavo::server {
namespace {

// The flag is a file's path, or the template itself if it looks like one.
std::optional<std::string> read_template_source(const std::string& flag) {
  if (flag.empty()) return std::nullopt;
  std::error_code ignored;
  const bool is_source = flag.find_first_of("{}\n") != std::string::npos && !std::filesystem::exists(flag, ignored);
  return is_source ? flag : read_text_file(flag);
}

bool is_switched_on(const std::string& name) {
  const std::string value = lowercase(environment_variable({("OCTAVO_" + name).c_str(), ("VLLM_" + name).c_str()}));
  return value == "1" || value == "true";
}

}  // namespace

ModelSettings::ModelSettings(const EngineOptions& engine, const ServerOptions& server)
    : root(engine.model),
      names(server.served_model_name.empty() ? std::vector{root} : server.served_model_name),
      template_source(read_template_source(server.chat_template)),
      chat(server),
      media(server.media),
      lora_modules(read_lora_modules(server.lora_modules)),
      allows_lora_updates(is_switched_on("ALLOW_RUNTIME_LORA_UPDATING")),
      allows_controls(is_switched_on("SERVER_DEV_MODE")) {
  if (!lora_modules.empty() && !engine.enable_lora) {
    throw InvalidArgument("lora-modules", "--lora-modules needs --enable-lora");
  }
}

ServedModel::ServedModel(Engine& engine, ModelSettings settings)
    : engine_(engine), settings_(std::move(settings)), adapters_(engine, settings_.names) {
  load_template();
  load_processor();
  for (const LoraModule& module : settings_.lora_modules) adapters_.load(module, false);
}

void ServedModel::load_template() {
  if (engine_.tokenizer() == nullptr) return;
  try {
    chat_template_ = ChatTemplate::load(engine_.info().tokenizer_folder, settings_.template_source);
  } catch (const LoadError& error) {
    if (settings_.template_source) throw LoadError("--chat-template: {}", error.what());
    why_no_template_ = "the model's chat template is unusable";
    log_warning("Chat is off, as {}: {}", why_no_template_, error.what());
  }
}

void ServedModel::load_processor() {
  const ModelInfo& info = engine_.info();
  why_no_images_ = info.why_no_images;
  if (info.max_images == 0) return;
  try {
    processor_.emplace(media::Target{info.folder, read_config(engine_.options(), info.folder), info.tile,
                                     info.max_images, info.max_model_len, engine_.tokenizer()},
                       settings_.media);
  } catch (const LoadError& error) {
    why_no_images_ = error.what();
    log_warning("Images are off: {}", why_no_images_);
  }
}

bool ServedModel::is_model(const std::string& name) const {
  return name.empty() || std::ranges::count(names(), name) > 0;
}

std::shared_ptr<const Adapter> ServedModel::adapter_for(const Field& name) const {
  const auto text = name.value_or<std::string>("");
  if (is_model(text)) return nullptr;
  if (std::shared_ptr<const Adapter> adapter = adapters_.find(text)) return adapter;
  throw UnknownModel(name.path(), "The model `{:.200}` does not exist.", text);
}

std::string ServedModel::name_in_reply(const Field& name) const {
  const auto text = name.value_or<std::string>("");
  return is_model(text) ? names().front() : text;
}

const media::Processor& ServedModel::processor_for(const char* field) const {
  if (!processor_) throw InvalidArgument(field, "images cannot be used: {}", why_no_images_);
  return *processor_;
}

const Tokenizer& ServedModel::tokenizer_for(const Field& field) const {
  if (engine_.tokenizer() == nullptr) field.refuse("with --skip-tokenizer-init only token ids go in and out");
  return *engine_.tokenizer();
}

ChatTemplate ServedModel::chat_template_for(const Field& field, const Field& source) const {
  tokenizer_for(field);
  if (source) {
    if (!settings_.chat.trusts_request_template()) source.refuse("that needs --trust-request-chat-template");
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
