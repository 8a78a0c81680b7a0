#include "text/chat_template.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/file.h"
#include "text/content_format.h"
#include "text/jinja/error.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"
#include "text/tokenizer/config.h"
#include "text/tokenizer/fields.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

struct Source {
  std::string text;
  std::string origin;  // For errors.
};

using Sources = std::map<std::string, Source>;  // By name.

Sources read_template_files(const fs::path& folder) {
  Sources sources;
  std::error_code ignored;
  if (const fs::path path = folder / "chat_template.jinja"; exists(path, ignored)) {
    sources["default"] = {read_text_file(path), path};
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "additional_chat_templates", ignored)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".jinja") sources[path.stem()] = {read_text_file(path), path};
  }
  return sources;
}

// Its member chat_template is one template or a list of named ones.
Sources read_json_templates(const fs::path& path) {
  using namespace tokenizer;
  const Json json = read_optional_object(path);
  return reading(path, [&] {
    Sources sources;
    const Json* member = find_field(json, "chat_template");
    if (member != nullptr && member->is_array()) {
      for (const Json& entry : *member) sources[string_field(entry, "name")] = {string_field(entry, "template"), path};
    } else if (member != nullptr) {
      sources["default"] = {string_field(json, "chat_template"), path};
    }
    return sources;
  });
}

Sources read_sources(const fs::path& folder) {
  Sources sources = read_template_files(folder);
  if (sources.empty()) sources = read_json_templates(folder / "chat_template.json");
  if (sources.empty()) sources = read_json_templates(folder / "tokenizer_config.json");
  return sources;
}

struct Compiled {
  explicit Compiled(std::string_view text)
      : source(text), program(text), wants_parts(loops_over_content(program.root())) {}

  std::string source;
  jinja::Template program;
  bool wants_parts;
};

bool is_given(const Json* option) { return option != nullptr && !option->is_null(); }

void require_objects(const char* field, const Json& list) {
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_object(); })) {
    throw InvalidArgument(field, "{} must be a list of objects", field);
  }
}

void validate(const Json& messages, const ChatOptions& options) {
  require_objects("messages", messages);
  if (messages.empty()) throw InvalidArgument("messages", "messages must not be empty");
  if (is_given(options.tools)) require_objects("tools", *options.tools);
  if (is_given(options.documents)) require_objects("documents", *options.documents);
  if (is_given(options.variables) && !options.variables->is_object()) {
    throw InvalidArgument("chat_template_kwargs", "chat_template_kwargs must be an object");
  }
  if (options.continue_final_message && options.add_generation_prompt) {
    throw InvalidArgument("continue_final_message", "continue_final_message needs add_generation_prompt to be false");
  }
}

// transformers finds the end of the final message by appending this to it. Its last character
// shows whether the template trims.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

std::string& final_text(Json& messages) {
  Json* text = &messages.back()["content"];
  if (text->is_array()) {
    const auto part =
        std::find_if(text->rbegin(), text->rend(), [](const Json& item) { return item.contains("text"); });
    if (part != text->rend()) text = &part->at("text");
  }
  if (!text->is_string()) throw InvalidArgument("continue_final_message", "the final message has no text to continue");
  return text->get_ref<std::string&>();
}

std::string cut_at_mark(std::string_view prompt, std::string_view text) {
  using jinja::Side;
  const size_t mark = prompt.rfind(strip(kEndMark, Side::kRight));
  if (mark == std::string_view::npos || jinja::search(prompt, strip(text, Side::kBoth)) == std::string_view::npos) {
    throw InvalidArgument("continue_final_message", "the chat template drops some of the final message");
  }
  const std::string_view kept = prompt.substr(0, mark);
  return std::string(prompt.substr(mark).starts_with(kEndMark) ? kept : strip(kept, Side::kRight));
}

}  // namespace

struct ChatTemplate::Templates {
  // Or nullptr.
  const Compiled* choose(const ChatOptions& options) const {
    auto found = is_given(options.tools) ? by_name.find("tool_use") : by_name.end();
    if (found == by_name.end()) found = by_name.find("default");
    return found == by_name.end() ? nullptr : &found->second;
  }

  std::string render(const Json& messages, const ChatOptions& options) const {
    const Compiled* chosen = choose(options);
    if (chosen == nullptr) throw InvalidArgument("chat_template", "none of the model's chat templates is the default");
    std::vector<jinja::Variable> variables;
    for (const Json* object : {&special_tokens, options.variables}) {
      if (!is_given(object)) continue;
      for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) variables.push_back({name, &value});
    }
    const Json add_generation_prompt = options.add_generation_prompt;
    variables.insert(variables.end(), {{"messages", &messages},
                                       {"tools", options.tools},
                                       {"documents", options.documents},
                                       {"add_generation_prompt", &add_generation_prompt}});
    try {
      return chosen->program.render(variables);
    } catch (const jinja::RaisedError& error) {
      throw InvalidArgument("messages", "{}", error.what());
    } catch (const jinja::TemplateError& error) {
      throw InvalidArgument("messages", "the chat template failed: {}", error.what());
    }
  }

  std::map<std::string, Compiled> by_name;
  Json special_tokens = Json::object();
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Templates> templates) : templates_(std::move(templates)) {}

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& folder,
                                               const std::optional<std::string>& source_override) {
  Sources sources =
      source_override ? Sources{{"default", {*source_override, "the chat template"}}} : read_sources(folder);
  if (sources.empty()) return std::nullopt;
  auto templates = std::make_shared<Templates>();
  for (const auto& [name, source] : sources) {
    if (name != "default" && name != "tool_use") continue;  // No request can choose another.
    if (source.text.empty()) throw LoadError("{}: the template is empty", source.origin);
    try {
      templates->by_name.try_emplace(name, source.text);
    } catch (const jinja::TemplateError& error) {
      throw LoadError("{}: {}", source.origin, error.what());
    }
  }
  for (const auto& [role, token] : tokenizer::read_config(folder).named_tokens) {
    templates->special_tokens[role] = token.content;
  }
  return ChatTemplate(std::move(templates));
}

std::string ChatTemplate::render(const Json& messages, const ChatOptions& options) const {
  validate(messages, options);
  if (!options.continue_final_message) return templates_->render(messages, options);
  Json marked = messages;
  std::string& text = final_text(marked);
  const size_t size = text.size();
  text += kEndMark;
  return cut_at_mark(templates_->render(marked, options), std::string_view(text).substr(0, size));
}

bool ChatTemplate::wants_content_parts(const ChatOptions& options) const {
  const Compiled* chosen = templates_->choose(options);
  return chosen != nullptr && chosen->wants_parts;
}

std::string_view ChatTemplate::source(const ChatOptions& options) const {
  const Compiled* chosen = templates_->choose(options);
  return chosen == nullptr ? std::string_view() : chosen->source;
}

}  // namespace octavo
