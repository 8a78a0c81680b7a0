#include "text/parsers/reply_form.h"

#include "base/format.h"
#include "text/parsers/json_text.h"

namespace octavo::parsers {
namespace {

using grammar::Form;

Form literal(std::string_view text) { return Form::literal(std::string(text)); }

Form sequence(std::vector<Form> parts) { return Form::of(Form::kSequence, std::move(parts)); }

Form maybe(std::vector<Form> parts) { return Form::of(Form::kOptional, std::move(parts)); }

Form calls_form(const ReplySyntax& syntax, const std::vector<Function>& functions) {
  const ToolFormat& format = *syntax.tool_format;
  const JsonSpelling& spelling = format.spelling;
  Form call{Form::kChoice};
  for (const auto& [name, arguments] : functions) {
    const std::string start = octavo::format(R"({{"name": {}, "{}": )", json_string(name), spelling.arguments_key);
    call.parts.push_back(sequence({literal(start), arguments, literal("}")}));
  }
  std::vector<Form> parts;
  if (!format.marker.empty()) parts = {literal(format.marker), maybe({literal(" ")})};
  parts.insert(parts.end(), {literal(spelling.before), call});
  if (syntax.parallel_calls) parts.push_back(Form::of(Form::kRepeated, {literal(spelling.between), call}));
  parts.push_back(literal(spelling.after));
  return sequence(std::move(parts));
}

// Calls, or text in which the parser will find none.
Form text_or_calls(const ReplySyntax& syntax, Form calls) {
  const ToolFormat& format = *syntax.tool_format;
  Form text = Form::of(Form::kFreeText, {literal(format.marker)});
  // Or else it could pass for reasoning, after which the parser would look for calls afresh.
  if (syntax.thinking == Thinking::kPossible) text.parts.push_back(literal(kThinkClose));
  if (format.bare_start.empty()) return sequence({std::move(text), maybe({std::move(calls)})});
  const Form start{Form::kRegex, octavo::format(R"(\s{{0,4}}[^\s\{}])", format.bare_start.front())};
  return Form::of(Form::kChoice, {std::move(calls), maybe({start, std::move(text)})});
}

Form answer_form(const ReplySyntax& syntax, const ReplyLimits& limits) {
  if (limits.functions.empty()) return limits.content.value_or(Form{Form::kFreeText});
  Form calls = calls_form(syntax, limits.functions);
  if (limits.must_call) return calls;
  if (limits.content) return Form::of(Form::kChoice, {std::move(calls), *limits.content});
  return text_or_calls(syntax, std::move(calls));
}

bool is_json(const Form& form) { return form.kind == Form::kSchema || form.kind == Form::kArguments; }

}  // namespace

Form reply_form(const ReplySyntax& syntax, const ReplyLimits& limits) {
  Form answer = answer_form(syntax, limits);
  if (syntax.thinking == Thinking::kOver) return answer;
  std::vector<Form> reasoning = {Form::of(Form::kFreeText, {literal(kThinkClose)}), literal(kThinkClose)};
  // Models leave a blank line here. It is content, so it is allowed only where that does no harm.
  if (limits.must_call || !limits.content || is_json(*limits.content))
    reasoning.push_back({Form::kRegex, R"(\n{0,2})"});
  if (syntax.thinking != Thinking::kPossible) return sequence({sequence(std::move(reasoning)), std::move(answer)});
  return sequence({maybe({literal(kThinkOpen), sequence(std::move(reasoning))}), std::move(answer)});
}

}  // namespace octavo::parsers
