#include "text/parsers/reply_form.h"

#include "base/format.h"
#include "text/parsers/json_text.h"

namespace octavo::parsers {
namespace {

using grammar::Form;

Form literal(std::string_view text) { return Form::literal(std::string(text)); }

Form sequence(std::vector<Form> parts) { return Form::of(Form::kSequence, std::move(parts)); }

Form choice(std::vector<Form> parts) { return Form::of(Form::kChoice, std::move(parts)); }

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
  return choice({std::move(calls), maybe({start, std::move(text)})});
}

Form answer_form(const ReplySyntax& syntax, const ReplyLimits& limits) {
  if (limits.functions.empty()) return limits.content.value_or(Form{Form::kFreeText});
  Form calls = calls_form(syntax, limits.functions);
  if (limits.must_call) return calls;
  if (limits.content) return choice({std::move(calls), *limits.content});
  return text_or_calls(syntax, std::move(calls));
}

bool is_json(const Form& form) { return form.kind == Form::kSchema || form.kind == Form::kArguments; }

Form harmony_text() {
  Form text{Form::kFreeText};
  for (const std::string_view ending : Harmony::kBodyEndings) text.parts.push_back(literal(ending));
  return text;
}

Form next_harmony_message() { return literal("<|end|><|start|>assistant"); }

Form harmony_aside(std::string_view channel) {
  return maybe({literal(format("<|channel|>{}<|message|>", channel)), harmony_text(), next_harmony_message()});
}

// The recipient may come before the channel, as the template writes it, or after, as the model does.
Form harmony_call(const std::vector<Function>& functions) {
  const Form channel = literal("<|channel|>commentary");
  const Form type = maybe({choice({literal(" <|constrain|>json"), literal("<|constrain|>json")})});
  Form call{Form::kChoice};
  for (const auto& [name, arguments] : functions) {
    const Form recipient = literal(format(" to={}{}", Harmony::kFunctions, name));
    const Form header = choice(
        {sequence({recipient, channel, choice({type, literal(" json")})}), sequence({channel, recipient, type})});
    call.parts.push_back(sequence({header, literal(Harmony::kMessage), arguments}));
  }
  return call;
}

Form harmony_form(const Harmony& harmony, const ReplyLimits& limits) {
  Form content = limits.content.value_or(harmony_text());
  if (content.is_structural_tag && limits.functions.empty()) return content;  // It spells out the headers too.
  if (harmony.starts_in_answer) {
    return limits.must_call ? sequence({next_harmony_message(), harmony_call(limits.functions)}) : content;
  }
  std::vector<Form> parts = {harmony_aside("analysis")};
  if (!limits.must_call && !limits.content) parts.push_back(harmony_aside("commentary"));
  Form& last = parts.emplace_back(choice({}));
  if (!limits.functions.empty()) last.parts.push_back(harmony_call(limits.functions));
  if (!limits.must_call) {
    last.parts.push_back(sequence(
        {literal("<|channel|>final"), maybe({literal(" <|constrain|>json")}), literal(Harmony::kMessage), content}));
  }
  return sequence(std::move(parts));
}

}  // namespace

Form reply_form(const ReplySyntax& syntax, const ReplyLimits& limits) {
  if (syntax.harmony) return harmony_form(*syntax.harmony, limits);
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
