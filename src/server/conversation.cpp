#include "server/conversation.h"

#include "base/error.h"
#include "base/json.h"

namespace octavo::server {
namespace {

std::string text_of_part(const Field& part) {
  if (part.is_string()) return part.as<std::string>();
  const auto type = part["type"].value_or<std::string>("text");
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].as<std::string>();
  if (type == "refusal") return part["refusal"].as<std::string>();
  part["type"].refuse("only text is supported");
}

Json read_content(const Field& content, bool as_parts) {
  if (content && !content.is_string() && !content.is_list()) content.refuse_type("a string or a list of parts");
  const std::vector<Field> parts = content.is_string() ? std::vector{content} : content.items();
  if (as_parts) {
    Json list = Json::array();
    for (const Field& part : parts) list.push_back({{"type", "text"}, {"text", text_of_part(part)}});
    return list;
  }
  std::string text;
  for (const Field& part : parts) text += (&part == parts.data() ? "" : "\n") + text_of_part(part);
  return text;
}

// OpenAI sends a call's arguments as JSON in a string, but templates expect an object.
Json read_tool_call(const Field& call) {
  const Field function = call["function"];
  if (!function["name"].is_string()) function["name"].refuse_type("a string");
  const Field arguments = function["arguments"];
  Json result = *call.json();
  if (!arguments || arguments.equals(R"("")")) {
    result["function"]["arguments"] = Json::object();
  } else if (arguments.is_string()) {
    try {
      result["function"]["arguments"] = parse_json(arguments.as<std::string>());
    } catch (const Error& error) {
      arguments.refuse(format("it must hold JSON ({})", error.what()));
    }
  }
  return result;
}

Json read_message(const Field& message, bool as_parts) {
  Json result = {{"role", message["role"].as<std::string>()}, {"content", read_content(message["content"], as_parts)}};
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
  if (const Field variables = body["chat_template_kwargs"]; !variables.members().empty()) {
    options.variables = variables.json();
  }
  if (const Field source = body["chat_template"]) source.refuse("a request cannot bring its own template");
  return options;
}

}  // namespace

std::vector<TokenId> conversation_prompt(const ServedModel& model, const Field& body) {
  const Field messages = body["messages"];
  if (!messages) messages.refuse_type("a list");
  if (messages.size() == 0) messages.refuse("a conversation needs a message");
  const ChatTemplate& chat_template = model.chat_template_for(messages);
  const ChatOptions options = read_chat_options(body);
  const bool as_parts = chat_template.wants_content_parts(options);

  Json conversation = Json::array();
  for (const Field& message : messages.items()) conversation.push_back(read_message(message, as_parts));
  // A template writes its own BOS.
  const bool add_special_tokens = body["add_special_tokens"].value_or(false);
  return model.tokenizer_for(messages).encode(chat_template.render(conversation, options), add_special_tokens);
}

}  // namespace octavo::server
