#include "server/conversation.h"

#include "base/error.h"
#include "base/json.h"
#include "server/content.h"
#include "server/harmony_prompt.h"
#include "server/job.h"

namespace octavo::server {
namespace {

Json read_tool_call(const Field& call) {
  const Field function = call["function"];
  if (!function["name"].is_string()) function["name"].refuse_type("a string");
  Json result = *call.json();
  result["function"]["arguments"] = read_arguments(function["arguments"]);
  return result;
}

Json read_message(const Field& message, ContentReader& contents) {
  Json result = {{"role", message["role"].as<std::string>()}, {"content", contents.read(message["content"])}};
  for (const Field& call : message["tool_calls"].items()) result["tool_calls"].push_back(read_tool_call(call));
  for (const char* key : {"tool_call_id", "name"}) {
    if (const Field field = message[key]) result[key] = field.as<std::string>();
  }
  // Clients and templates each use either name.
  if (const Field reasoning = message["reasoning"] ? message["reasoning"] : message["reasoning_content"]) {
    for (const char* key : {"reasoning", "reasoning_content"}) result[key] = reasoning.as<std::string>();
  }
  return result;
}

const Json* list_or_null(const Field& field) { return field.size() == 0 ? nullptr : field.json(); }

ChatOptions read_chat_options(const Field& body) {
  ChatOptions options{.tools = list_or_null(body["tools"]), .documents = list_or_null(body["documents"])};
  body["continue_final_message"].read(options.continue_final_message);
  options.add_generation_prompt = body["add_generation_prompt"].value_or(!options.continue_final_message);
  if (options.add_generation_prompt && options.continue_final_message) {
    body["continue_final_message"].refuse("so is add_generation_prompt");
  }
  return options;
}

// The request's own variables overrule it.
void add_effort(Json& variables, const Field& effort, std::string_view source) {
  const auto level = effort.as<std::string>();
  bool is_used = false;
  for (const auto& [name, value] :
       {std::pair<const char*, Json>{"reasoning_effort", level}, {"enable_thinking", level != "none"}}) {
    is_used |= source.find(name) != std::string_view::npos;
    if (Json& variable = variables[name]; variable.is_null()) variable = value;
  }
  if (!is_used) effort.refuse("the chat template uses neither reasoning_effort nor enable_thinking");
}

Json read_variables(const Field& body, const Json& defaults, std::string_view source) {
  const Field given = body["chat_template_kwargs"];
  if (given && !given.is_object()) given.refuse_type("an object");
  Json variables = given ? *given.json() : Json::object();
  if (const Field effort = body["reasoning_effort"]) add_effort(variables, effort, source);
  for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) {
    if (Json& variable = variables[name]; variable.is_null()) variable = value;
  }
  return variables;
}

std::string continued_text(const Field& messages, const ChatOptions& options) {
  if (!options.continue_final_message) return "";
  return text_of_content(messages.item(messages.size() - 1)["content"]);
}

std::optional<parsers::Harmony> harmony_of(const parsers::ToolFormat* calls, const parsers::ReasoningFormat* reasoning,
                                           const ChatOptions& options) {
  if (calls != nullptr && reasoning != nullptr && calls->is_harmony != reasoning->is_harmony) {
    throw InvalidArgument(
        "messages", "the parsers {} and {} do not go together: set both --tool-call-parser and --reasoning-parser",
        calls->name, reasoning->name);
  }
  if (calls != nullptr ? !calls->is_harmony : reasoning == nullptr || !reasoning->is_harmony) return std::nullopt;
  return parsers::Harmony{.splits_reasoning = reasoning != nullptr, .starts_in_answer = options.continue_final_message};
}

media::Prompt tokenize(const Call& call, const std::string& text, std::span<const media::ImageSource> images) {
  const auto& [model, body, stop] = call;
  // A template writes its own BOS.
  const bool add_special_tokens = body["add_special_tokens"].value_or(false);
  const Field arguments = body["mm_processor_kwargs"];
  if (arguments && !arguments.is_object()) arguments.refuse_type("an object");
  if (images.empty()) return {model.tokenizer_for(body["messages"]).encode(text, add_special_tokens)};
  try {
    return model.processor_for("messages").read(text, add_special_tokens, {images, arguments.json(), stop});
  } catch (const InvalidArgument& error) {
    throw_renamed(error, {{"prompt", "messages"}});
    throw;
  }
}

}  // namespace

Json read_arguments(const Field& arguments) {
  if (!arguments || arguments.equals(R"("")") || arguments.equals(R"("null")")) return Json::object();
  if (!arguments.is_string()) return *arguments.json();
  try {
    return parse_json(arguments.as<std::string>());
  } catch (const Error& error) {
    arguments.refuse(format("it must hold JSON ({})", error.what()));
  }
}

Conversation read_conversation(const Call& call, std::span<const media::ImageSource> attached) {
  const auto& [model, body, stop] = call;
  const Field messages = body["messages"];
  if (!messages) messages.refuse_type("a list");
  if (messages.size() == 0) messages.refuse("a conversation needs a message");
  const ChatSettings& settings = model.chat_settings();
  const ChatTemplate chat_template = model.chat_template_for(messages, body["chat_template"]);
  ChatOptions options = read_chat_options(body);
  const std::string_view source = chat_template.source(options);
  const Json variables = read_variables(body, settings.default_variables(), source);
  options.variables = &variables;
  ContentReader contents(model, chat_template.wants_content_parts(options), attached);

  Json conversation = Json::array();
  for (const Field& message : messages.items()) conversation.push_back(read_message(message, contents));
  Json tools;
  if (parsers::is_harmony_template(source)) {
    conversation = harmony_messages(std::move(conversation));
    if (options.tools != nullptr) options.tools = &(tools = harmony_tools(*options.tools));
  }
  const std::string text = chat_template.render(conversation, options);
  const parsers::ToolFormat* calls = settings.tool_format(source);
  const parsers::ReasoningFormat* reasoning = settings.reasoning_format(source);
  return {tokenize(call, text, contents.images()), calls,
          parsers::thinking_after(reasoning, text, continued_text(messages, options)),
          harmony_of(calls, reasoning, options), text};
}

}  // namespace octavo::server
