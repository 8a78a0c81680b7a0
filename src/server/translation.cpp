#include "server/translation.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "server/constraints.h"
#include "server/conversation.h"
#include "server/openai_request.h"
#include "server/tool_use.h"

namespace octavo::server {
namespace {

// Only the chat route's reply has a place for what these ask for.
constexpr auto kUnsupported = std::to_array<UnsupportedField>({
    {"logprobs", "false"},
    {"n", "1"},
    {"prompt_logprobs"},
    {"return_token_ids", "false"},
    {"top_logprobs", "0"},
});

}  // namespace

Translation::Translation(const Field& body) : json_(std::make_shared<Json>(*body.json())) {
  refuse_unsupported(body, kUnsupported);
  const Field variables = body["chat_template_kwargs"];
  if (variables && !variables.is_object()) variables.refuse_type("an object");
  for (const char* key : {"messages", "tools"}) (*json_)[key] = Json::array();
}

void Translation::add_text(std::string_view role, const Field& text) {
  message_of(role)["content"].push_back(text.as<std::string>());
}

void Translation::add_image(std::string_view role, std::string url) {
  message_of(role)["content"].push_back(Json::object({{"image_url", std::move(url)}}));
}

void Translation::add_reasoning(const Field& text) {
  Json& reasoning = message_of("assistant")["reasoning"];
  if (reasoning.is_null()) {
    reasoning = text.as<std::string>();
  } else {
    reasoning.get_ref<std::string&>() += '\n' + text.as<std::string>();
  }
}

void Translation::add_call(const Field& id, const Field& name, const Field& arguments) {
  Json function = {{"name", name.as<std::string>()}, {"arguments", read_arguments(arguments)}};
  if (!function["arguments"].is_object()) arguments.refuse("it must be a JSON object");
  Json call = {{"id", id.as<std::string>()}, {"type", "function"}, {"function", std::move(function)}};
  message_of("assistant")["tool_calls"].push_back(std::move(call));
}

void Translation::begin_result(const Field& call_id) {
  (*json_)["messages"].push_back({{"role", "tool"}, {"tool_call_id", call_id.as<std::string>()}});
}

void Translation::add_tool(const Field& tool, const Field& schema) {
  check_function(tool, schema);
  Json function = {{"name", tool["name"].as<std::string>()}};
  if (const Field description = tool["description"]) function["description"] = description.as<std::string>();
  if (schema) function["parameters"] = *schema.json();
  if (tool["strict"].value_or(false)) function["strict"] = true;
  (*json_)["tools"].push_back({{"type", "function"}, {"function", std::move(function)}});
}

void Translation::set_tool_choice(std::string_view choice) { (*json_)["tool_choice"] = choice; }

void Translation::set_named_tool(const Field& name) {
  const auto wanted = name.as<std::string>();
  const auto is_wanted = [&](const Json& tool) { return tool["function"]["name"] == wanted; };
  if (!std::ranges::any_of((*json_)["tools"], is_wanted)) name.refuse("tools has no function of that name");
  (*json_)["tool_choice"] = {{"function", {{"name", wanted}}}};
}

void Translation::set_parallel_calls(bool parallel) { (*json_)["parallel_tool_calls"] = parallel; }

void Translation::set_output_format(const Field& format) {
  add_constraint(content_, read_output_format(format, format));
}

void Translation::set_stop(const Field& strings) {
  if (!strings) return;
  Json& stop = (*json_)["stop"] = Json::array();
  for (const Field& string : strings.items()) stop.push_back(string.as<std::string>());
}

void Translation::set_thinking(bool enabled) { set_variable("enable_thinking", enabled); }

void Translation::set_effort(const Field& effort) {
  if (effort) set_variable("reasoning_effort", effort.as<std::string>());
}

void Translation::continue_assistant(const Field& messages) {
  if (!ends_with("assistant")) return;
  if (message_of("assistant").contains("tool_calls")) {
    messages.item(messages.size() - 1).refuse("a turn that calls tools must be followed by their results");
  }
  (*json_)["continue_final_message"] = true;
}

Chat Translation::read(const Call& call, const Field& limit, const FieldNames& names) const {
  std::optional<int> max_tokens;
  limit.read(max_tokens);
  if (max_tokens && *max_tokens < 1) limit.refuse("it must be at least 1");
  try {
    Chat chat = read_chat(applied_to(call), max_tokens, content_);
    // Agents ask for a fixed, large number, however long the conversation has grown.
    std::optional<int>& fitted = chat.request.params.max_tokens;
    fitted = fit_max_tokens(fitted, chat.request.prompt.size(), call.model.engine().info());
    return chat;
  } catch (const InvalidArgument& error) {
    throw_renamed(error, names);
    throw;
  }
}

bool Translation::ends_with(std::string_view role) const {
  const Json& messages = json_->at("messages");
  return !messages.empty() && messages.back().at("role").get_ref<const std::string&>() == role;
}

Json& Translation::message_of(std::string_view role) {
  Json& messages = (*json_)["messages"];
  if (!ends_with(role)) messages.push_back(Json::object({{"role", role}}));
  return messages.back();
}

void Translation::set_variable(const char* name, Json value) {
  if (Json& variable = (*json_)["chat_template_kwargs"][name]; variable.is_null()) variable = std::move(value);
}

}  // namespace octavo::server
