// POST /v1/messages and /v1/messages/count_tokens

#include <array>

#include "server/anthropic_format.h"
#include "server/conversation.h"
#include "server/json_writer.h"
#include "server/openai_request.h"
#include "server/routes.h"
#include "server/translation.h"

namespace octavo::server {
namespace {

constexpr auto kUnsupported = std::to_array<UnsupportedField>({
    {"container"},
    {"mcp_servers", "[]"},
});

std::string url_of(const Field& source) {
  if (!source) source.refuse_type("an object");
  const auto type = source["type"].as<std::string>();
  if (type == "url") return source["url"].as<std::string>();
  if (type != "base64") source["type"].refuse(R"(it must be "base64" or "url")");
  return "data:;base64," + source["data"].as<std::string>();
}

// Of the system prompt or of a tool's result.
void add_content(Translation& chat, std::string_view role, const Field& content) {
  if (content.is_string()) return chat.add_text(role, content);
  if (content && !content.is_list()) content.refuse_type("a string or a list of blocks");
  for (const Field& block : content.items()) {
    const auto type = block["type"].as<std::string>();
    if (type != "text" && type != "image") block["type"].refuse("only text and images are supported here");
    type == "text" ? chat.add_text(role, block["text"]) : chat.add_image(role, url_of(block["source"]));
  }
}

void add_block(Translation& chat, std::string_view role, const Field& block) {
  const auto type = block["type"].as<std::string>();
  if (type == "text") {
    chat.add_text(role, block["text"]);
  } else if (role == "user" && type == "image") {
    chat.add_image(role, url_of(block["source"]));
  } else if (role == "user" && type == "tool_result") {
    chat.begin_result(block["tool_use_id"]);
    add_content(chat, "tool", block["content"]);
  } else if (role == "assistant" && type == "tool_use") {
    chat.add_call(block["id"], block["name"], block["input"]);
  } else if (role == "assistant" && type == "thinking") {
    chat.add_reasoning(block["thinking"]);
  } else if (type != "redacted_thinking") {
    block["type"].refuse(
        "only text, the user's image and tool_result, and the assistant's tool_use and thinking are supported");
  }
}

void add_message(Translation& chat, const Field& message) {
  const auto role = message["role"].as<std::string>();
  if (role != "user" && role != "assistant" && role != "system") {
    message["role"].refuse(R"(it must be "user", "assistant" or "system")");
  }
  const Field content = message["content"];
  if (content.is_string()) return chat.add_text(role, content);
  if (!content.is_list()) content.refuse_type("a string or a list of blocks");
  // Clients send back an empty reply as it came.
  if (content.size() == 0 && role != "assistant") content.refuse("a message needs a block");
  for (const Field& block : content.items()) add_block(chat, role, block);
}

void add_tools(Translation& chat, const Field& body) {
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].value_or<std::string>("custom") != "custom") tool["type"].refuse("there are no built-in tools");
    chat.add_tool(tool, tool["input_schema"]);
  }
  const Field choice = body["tool_choice"];
  const std::string type = choice ? choice["type"].as<std::string>() : "auto";
  if (type == "tool") {
    chat.set_named_tool(choice["name"]);
  } else if (type == "auto" || type == "none" || type == "any") {
    chat.set_tool_choice(type == "any" ? "required" : type);
  } else {
    choice["type"].refuse(R"(it must be "auto", "none", "any" or "tool")");
  }
  chat.set_parallel_calls(!choice["disable_parallel_tool_use"].value_or(false));
}

Translation translate(const Field& body) {
  refuse_unsupported(body, kUnsupported);
  const Field messages = body["messages"];
  if (!messages) messages.refuse_type("a list");
  if (messages.size() == 0) messages.refuse("a conversation needs a message");

  Translation chat(body);
  if (!body["system"].equals(R"("")")) add_content(chat, "system", body["system"]);
  for (const Field& message : messages.items()) add_message(chat, message);
  chat.continue_assistant(messages);
  add_tools(chat, body);
  chat.set_output_format(body["output_config"]["format"]);
  chat.set_output_format(body["output_format"]);
  chat.set_stop(body["stop_sequences"]);
  if (const Field thinking = body["thinking"]) chat.set_thinking(thinking["type"].as<std::string>() != "disabled");
  chat.set_effort(body["output_config"]["effort"]);
  return chat;
}

}  // namespace

Job read_anthropic_message(const Call& call) {
  const auto& [model, body, stop] = call;
  Job job{.field_names = {{"prompt", "messages"}, {"stop", "stop_sequences"}},
          .stream = body["stream"].value_or(false)};
  auto [request, syntax] = translate(body).read(call, body["max_tokens"], job.field_names);
  job.format = anthropic_format(model, body, std::move(syntax));
  job.requests.push_back(std::move(request));
  return job;
}

HttpResponse count_anthropic_tokens(const Call& call) {
  const size_t count = read_conversation(translate(call.body).applied_to(call)).prompt.tokens.size();
  HttpResponse response;
  JsonWriter(response.body).begin_object().field("input_tokens", count).end_object();
  return response;
}

}  // namespace octavo::server
