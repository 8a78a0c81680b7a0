// POST /v1/responses

#include <array>

#include "server/content.h"
#include "server/openai_request.h"
#include "server/responses_format.h"
#include "server/routes.h"
#include "server/translation.h"

namespace octavo::server {
namespace {

constexpr auto kUnsupported = std::to_array<UnsupportedField>({
    {"background", "false"},
    {"context_management", "[]"},
    {"moderation"},
    {"truncation", R"("disabled")"},
});

void check_supported(const Field& body) {
  refuse_unsupported(body, kUnsupported);
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (body[key]) body[key].refuse("nothing is stored here: send the whole conversation as input");
  }
  const Field verbosity = body["text"]["verbosity"];
  if (verbosity.value_or<std::string>("medium") != "medium") verbosity.refuse(R"(only "medium" is supported)");
  for (const Field& extra : body["include"].items()) {
    if (extra.as<std::string>() == "message.output_text.logprobs") extra.refuse("only chat completions have logprobs");
  }
}

void add_content(Translation& chat, std::string_view role, const Field& content) {
  if (content.is_string()) return chat.add_text(role, content);
  if (!content.is_list()) content.refuse_type("a string or a list of parts");
  for (const Field& part : content.items()) {
    is_image_part(part) ? chat.add_image(role, url_of_part(part)) : chat.add_text(role, text_of_part(part));
  }
}

void add_message(Translation& chat, const Field& message) {
  auto role = message["role"].as<std::string>();
  if (role == "developer") role = "system";  // Few templates know the newer name.
  if (role != "user" && role != "assistant" && role != "system") {
    message["role"].refuse(R"(it must be "user", "assistant", "system" or "developer")");
  }
  add_content(chat, role, message["content"]);
}

void add_item(Translation& chat, const Field& item) {
  const auto type = item["type"].value_or<std::string>("message");
  if (type == "message") {
    add_message(chat, item);
  } else if (type == "function_call") {
    chat.add_call(item["call_id"], item["name"], item["arguments"]);
  } else if (type == "function_call_output") {
    chat.begin_result(item["call_id"]);
    add_content(chat, "tool", item["output"]);
  } else if (type == "reasoning") {
    const Field parts = item["content"].size() > 0 ? item["content"] : item["summary"];
    for (const Field& part : parts.items()) chat.add_reasoning(part["text"]);
  } else {
    item["type"].refuse("only message, function_call, function_call_output and reasoning are supported");
  }
}

Translation translate(const Field& body) {
  Translation chat(body);
  if (!body["instructions"].value_or<std::string>("").empty()) chat.add_text("system", body["instructions"]);
  const Field input = body["input"];
  if (input.is_string()) {
    chat.add_text("user", input);
  } else {
    if (!input.is_list()) input.refuse_type("a string or a list of items");
    for (const Field& item : input.items()) add_item(chat, item);
  }
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].as<std::string>() != "function") tool["type"].refuse("only functions are supported");
    chat.add_tool(tool, tool["parameters"]);
  }
  if (const Field choice = body["tool_choice"]; choice.is_object()) {
    if (choice["type"].as<std::string>() != "function") choice["type"].refuse("only a function can be chosen");
    chat.set_named_tool(choice["name"]);
  }
  chat.set_output_format(body["text"]["format"]);
  if (const Field effort = body["reasoning"]["effort"]) {
    chat.set_effort(effort);
    chat.set_thinking(!effort.equals(R"("none")"));
  }
  return chat;
}

}  // namespace

Job read_response(const Call& call) {
  const auto& [model, body, stop] = call;
  check_supported(body);
  Job job{.field_names = {{"prompt", "input"}, {"messages", "input"}, {"max_tokens", "max_output_tokens"}},
          .stream = body["stream"].value_or(false)};
  auto [request, syntax] = translate(body).read(call, body["max_output_tokens"], job.field_names);
  job.format = responses_format(model, body, request.params, std::move(syntax));
  job.requests.push_back(std::move(request));
  return job;
}

}  // namespace octavo::server
