// Turns a conversation into a prompt, as transformers' apply_chat_template does.

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace octavo {

// The pointers may be null, and need only last for the call.
struct ChatOptions {
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // Ends the prompt with the last message's own text.
  const Json* tools = nullptr;          // An array.
  const Json* documents = nullptr;      // An array.
  const Json* variables = nullptr;      // An object: a request's chat_template_kwargs.
};

// Immutable, so any thread may use it. Copies share their templates.
class ChatTemplate {
 public:
  // The templates of a model's folder, or nullopt if it has none. `source_override` is Jinja source
  // that takes their place; the folder still names the special tokens. Throws LoadError.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::string>& source_override);

  // Throws InvalidArgument if the template raises an exception, fails, or passes a limit.
  std::string render(const Json& messages, const ChatOptions& options) const;

  // Whether the template for these options loops over a message's content, and so wants it as a
  // list of parts rather than as a string.
  bool wants_content_parts(const ChatOptions& options = {}) const;

  // Of the template for these options, or empty if there is none.
  std::string_view source(const ChatOptions& options = {}) const;

 private:
  struct Templates;

  explicit ChatTemplate(std::shared_ptr<const Templates> templates);

  std::shared_ptr<const Templates> templates_;
};

}  // namespace octavo
