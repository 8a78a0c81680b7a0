// The source of a Jinja template.

#include <vector>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "text/jinja/error.h"
#include "text/jinja/template.h"

namespace octavo::fuzz {
namespace {

constexpr std::string_view kVariables = R"({
  "messages": [{"role": "system", "content": " Be brief.\n"}, {"role": "user", "content": [{"type": "text", "text": "é"}]},
               {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}}],
  "add_generation_prompt": true, "bos_token": "<s>", "text": "Grüße \ud83e\udd8a a,b", "odd": "\u0000\t",
  "numbers": [3, -1.5, 9223372036854775807], "people": [{"name": "a", "age": 3}, {"name": "B"}]})";

constexpr jinja::Limits kLimits = {.steps = 100'000, .memory_bytes = 16 << 20, .value_bytes = 1 << 20};

}  // namespace

void check(std::string_view input) try {
  static const Json values = parse_json(kVariables);
  std::vector<jinja::Variable> variables;
  for (const auto& [name, value] : values.get_ref<const Json::object_t&>()) variables.push_back({name, &value});
  const std::string text = jinja::Template(input).render(variables, kLimits);
  OCTAVO_CHECK(is_utf8(text) || !is_utf8(input));
} catch (const jinja::TemplateError&) {  // NOLINT(bugprone-empty-catch): a refusal is no fault.
}

}  // namespace octavo::fuzz
