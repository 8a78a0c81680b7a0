#include "server/harmony_prompt.h"

#include <map>
#include <string>
#include <utility>

#include "base/json.h"

namespace octavo::server {
namespace {

// Before a call the template takes reasoning or content but not both, and writes either as analysis.
void name_thinking(Json& message) {
  if (!message.contains("reasoning")) return;
  auto thinking = message["reasoning"].get<std::string>();
  if (Json& content = message["content"]; message.contains("tool_calls") && content.is_string()) {
    const auto preamble = std::exchange(content, "").get<std::string>();
    thinking += (thinking.empty() || preamble.empty() ? "" : "\n") + preamble;
  }
  message["thinking"] = std::move(thinking);
}

std::string id_in(const Json& object, const char* key) {
  const auto id = object.find(key);
  return id != object.end() && id->is_string() ? id->get<std::string>() : "";
}

// The template writes only a message's first call, and names a result after the latest call. Results
// that no id claims go to the calls that have none, in order, and the rest to the last.
void add_calls(Json& out, Json message, Json results) {
  Json calls = std::exchange(message["tool_calls"], {});
  std::map<std::string, size_t> by_id;
  for (size_t i = 0; i < calls.size(); ++i) by_id.try_emplace(id_in(calls[i], "id"), i);
  by_id.erase("");
  std::vector<std::vector<Json*>> answers(calls.size());
  std::vector<Json*> unclaimed;
  for (Json& result : results) {
    const auto call = by_id.find(id_in(result, "tool_call_id"));
    (call == by_id.end() ? unclaimed : answers[call->second]).push_back(&result);
  }
  for (size_t next = 0; Json* result : unclaimed) {
    while (next + 1 < calls.size() && !answers[next].empty()) ++next;
    answers[next].push_back(result);
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    message["tool_calls"] = Json::array({std::move(calls[i])});
    out.push_back(std::exchange(message, Json{{"role", "assistant"}, {"content", ""}}));
    for (Json* result : answers[i]) out.push_back(std::move(*result));
  }
}

}  // namespace

Json harmony_messages(Json messages) {
  Json out = Json::array();
  for (size_t next = 0; next < messages.size();) {
    Json message = std::move(messages[next++]);
    name_thinking(message);
    if (!message.contains("tool_calls")) {
      out.push_back(std::move(message));
      continue;
    }
    Json results = Json::array();
    while (next < messages.size() && messages[next]["role"] == "tool") results.push_back(std::move(messages[next++]));
    add_calls(out, std::move(message), std::move(results));
  }
  return out;
}

Json harmony_tools(Json tools) {
  for (Json& tool : tools) {
    if (!tool.contains("function") || !tool["function"].is_object()) continue;
    if (Json& description = tool["function"]["description"]; description.is_null()) description = "";
  }
  return tools;
}

}  // namespace octavo::server
