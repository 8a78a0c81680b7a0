#include "server/chat_settings.h"

#include "base/error.h"
#include "base/json.h"

namespace octavo::server {
namespace {

template <typename Format>
std::optional<const Format*> choose(const char* flag, const std::string& name, std::span<const Format> formats) {
  if (name.empty() || name == "auto") return std::nullopt;
  if (name == "none") return nullptr;
  std::string names;
  for (const Format& format : formats) {
    if (format.name == name) return &format;
    names.append(format.name).append(", ");
  }
  throw InvalidArgument(flag, "--{} must be {}auto or none, not '{}'", flag, names, name);
}

Json read_variables(const std::string& text) {
  constexpr const char* kFlag = "default-chat-template-kwargs";
  Json variables;
  try {
    variables = parse_json(text);
  } catch (const Error& error) {
    throw InvalidArgument(kFlag, "--{}: {}", kFlag, error.what());
  }
  if (!variables.is_object()) throw InvalidArgument(kFlag, "--{} must be a JSON object, not {}", kFlag, text);
  return variables;
}

}  // namespace

ChatSettings::ChatSettings(const ServerOptions& options)
    : trusts_request_template_(options.trust_request_chat_template),
      default_variables_(std::make_shared<const Json>(read_variables(options.default_chat_template_kwargs))),
      tool_format_(choose("tool-call-parser", options.tool_call_parser, parsers::tool_formats())),
      reasoning_format_(choose("reasoning-parser", options.reasoning_parser, parsers::reasoning_formats())) {}

const parsers::ToolFormat* ChatSettings::tool_format(std::string_view source) const {
  return tool_format_ ? *tool_format_ : parsers::detect_tool_format(source);
}

const parsers::ReasoningFormat* ChatSettings::reasoning_format(std::string_view source) const {
  return reasoning_format_ ? *reasoning_format_ : parsers::detect_reasoning_format(source);
}

}  // namespace octavo::server
