#include "server/chat_request.h"

#include <algorithm>

#include "server/constraints.h"
#include "server/conversation.h"
#include "server/openai_request.h"
#include "server/tool_use.h"

namespace octavo::server {
namespace {

// Not every checkpoint lists both as the end of a sequence.
void stop_at_harmony_endings(SamplingParams& params, const Engine& engine) {
  if (params.ignore_eos) return;
  for (const TokenId token : marker_tokens(parsers::Harmony::kReplyEndings, *engine.tokenizer())) {
    if (std::ranges::count(engine.info().eos_tokens, token) == 0) params.stop_token_ids.push_back(token);
  }
}

}  // namespace

Chat read_chat(const Call& call, std::optional<int> max_tokens, std::optional<StructuredOutputs> content) {
  const auto& [model, body, stop] = call;
  const ModelInfo& info = model.engine().info();
  SamplingParams params = read_sampling(body, info);
  Conversation conversation = read_conversation(call);
  std::optional<StructuredOutputs>& outputs = params.structured_outputs;
  add_constraint(outputs, std::move(content));
  auto [syntax, limits] = read_tool_use(body, conversation, outputs && !outputs->form->is_structural_tag);
  if (outputs) limits.content = *outputs->form;
  if (syntax.harmony) {
    syntax.harmony->is_answer_verbatim = outputs && !outputs->form->is_structural_tag;
    stop_at_harmony_endings(params, model.engine());
  }
  if (outputs || !limits.functions.empty()) {
    outputs = StructuredOutputs(parsers::reply_form(syntax, limits), outputs ? outputs->field : "tools");
  }
  params.kept_special_tokens = marker_tokens(syntax.markers(), *model.engine().tokenizer());

  auto& [prompt, images] = conversation.prompt;
  if (Truncation(body, max_tokens.value_or(1), info).apply(prompt) && !images.empty()) {
    body["truncate_prompt_tokens"].refuse("a prompt with images cannot be cut");
  }
  check_fit(conversation.prompt, info.max_model_len, "messages");
  params.max_tokens = max_tokens ? max_tokens : fit_max_tokens(params.max_tokens, prompt.size(), info);
  return {Request{std::move(prompt), std::move(params), body["priority"].value_or(0), read_cache_salt(body),
                  std::move(images)},
          std::move(syntax)};
}

}  // namespace octavo::server
