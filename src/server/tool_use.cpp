#include "server/tool_use.h"

#include <algorithm>

#include "base/error.h"
#include "base/random_id.h"

namespace octavo::server {
namespace {

using grammar::Form;

struct ToolChoice {
  bool may_call = true;
  bool must_call = false;
  std::optional<std::string> name;
};

ToolChoice read_tool_choice(const Field& choice) {
  if (!choice || choice.equals(R"("auto")")) return {};
  if (choice.equals(R"("none")")) return {.may_call = false};
  if (choice.equals(R"("required")")) return {.must_call = true};
  if (!choice.is_object() || choice["type"].value_or<std::string>("function") != "function") {
    choice.refuse(R"(it must be "auto", "none", "required" or a function)");
  }
  return {.must_call = true, .name = choice["function"]["name"].as<std::string>()};
}

Field function_of(const Field& tool) {
  if (tool["type"].value_or<std::string>("function") != "function") tool["type"].refuse("only functions are supported");
  Field function = tool["function"];
  if (!function) function.refuse_type("an object");
  check_function(function, function["parameters"]);
  return function;
}

bool is_strict(const Field& tool) { return tool["function"]["strict"].value_or(false); }

Form arguments_of(const Field& tool, bool is_enforced) {
  const Field schema = tool["function"]["parameters"];
  Form form{.text = is_enforced ? R"({"properties":{}})" : "{}", .field = tool.path()};
  if (is_enforced && schema) form = Form::schema(*schema.json(), tool.path());
  form.kind = Form::kArguments;
  return form;
}

}  // namespace

void check_function(const Field& function, const Field& schema) {
  if (function["name"].as<std::string>().empty()) function["name"].refuse("a function needs a name");
  function["strict"].value_or(false);
  if (schema && !schema.is_object()) schema.refuse_type("an object");
}

ToolUse read_tool_use(const Field& body, const Conversation& conversation, bool is_content_constrained) {
  const ToolChoice choice = read_tool_choice(body["tool_choice"]);
  const std::vector<Field> tools = body["tools"].items();
  const bool is_parallel = body["parallel_tool_calls"].value_or(true) && !choice.name;
  ToolUse use{{.thinking = conversation.thinking, .parallel_calls = is_parallel, .harmony = conversation.harmony},
              {.must_call = choice.must_call}};
  const bool has_grammar =
      choice.may_call && (choice.must_call || is_content_constrained || std::ranges::any_of(tools, is_strict));
  for (const Field& tool : tools) {
    const Field function = function_of(tool);
    const auto name = function["name"].as<std::string>();
    use.syntax.tools.add(name, function["parameters"].json());
    if (has_grammar && choice.name.value_or(name) == name) {
      use.limits.functions.push_back({name, arguments_of(tool, choice.must_call || is_strict(tool))});
    }
  }
  if (choice.must_call && use.limits.functions.empty()) {
    body["tool_choice"].refuse(choice.name ? "tools has no function of that name" : "there are no tools");
  }
  if (!choice.may_call || tools.empty()) return use;
  if (conversation.tool_format == nullptr && !choice.must_call) {
    throw InvalidArgument("tools", "tools need a parser for this model's calls: name one with --tool-call-parser");
  }
  use.syntax.tool_format = has_grammar ? parsers::enforced_format(conversation.tool_format) : conversation.tool_format;
  return use;
}

std::vector<TokenId> marker_tokens(std::span<const std::string_view> markers, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  for (const std::string_view marker : markers) {
    for (const TokenId token : tokenizer.encode(marker, false)) {
      if (tokenizer.token_name(token) == marker) tokens.push_back(token);
    }
  }
  return tokens;
}

std::string new_call_id(const parsers::ToolFormat& format, std::string_view prefix) {
  return format.has_short_ids ? random_id("", 9) : random_id(prefix, 16);
}

}  // namespace octavo::server
