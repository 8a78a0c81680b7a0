#include "octavo/octavo.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <stdexcept>

#include "base/error.h"
#include "base/join.h"
#include "base/json.h"
#include "base/utf8.h"
#include "embed/model.h"

namespace octavo {
namespace {

// The server overlooks a field that it does not know, but here that would be a typo.
constexpr auto kSamplingNames = std::to_array<std::string_view>({"n",
                                                                 "temperature",
                                                                 "top_k",
                                                                 "top_p",
                                                                 "min_p",
                                                                 "repetition_penalty",
                                                                 "frequency_penalty",
                                                                 "presence_penalty",
                                                                 "logit_bias",
                                                                 "seed",
                                                                 "allowed_token_ids",
                                                                 "bad_words",
                                                                 "structured_outputs",
                                                                 "max_tokens",
                                                                 "min_tokens",
                                                                 "ignore_eos",
                                                                 "stop_token_ids",
                                                                 "stop",
                                                                 "include_stop_str_in_output",
                                                                 "skip_special_tokens",
                                                                 "logprobs",
                                                                 "priority",
                                                                 "cache_salt"});
constexpr auto kRenderingNames =
    std::to_array<std::string_view>({"tools", "documents", "chat_template", "chat_template_kwargs",
                                     "add_generation_prompt", "continue_final_message", "mm_processor_kwargs"});

// Our own types of errors are not public, but the rest of them are a std::runtime_error already.
template <typename Call>
auto with_standard_errors(const Call& call) {
  try {
    return call();
  } catch (const InvalidArgument& error) {
    throw std::invalid_argument(error.what());
  }
}

std::string quote(const std::string& text) {
  if (!is_utf8(text)) throw std::invalid_argument("a string is not valid UTF-8");
  return to_text(text);
}

std::string checked_json(std::string_view json) {
  try {
    return to_text(parse_json(json));
  } catch (const Error& error) {
    throw std::invalid_argument(error.what());
  }
}

std::string to_object(const Options& options) {
  return '{' + join(options, ",", [](const NamedValue& it) { return quote(it.name) + ':' + it.value.json(); }) + '}';
}

void check_names(const Options& options, std::span<const std::string_view> known) {
  for (const NamedValue& option : options) {
    if (std::ranges::find(known, option.name) != known.end()) continue;
    throw InvalidArgument(option.name, "there is no option {} here, only {}", option.name, join(known, ", "));
  }
}

}  // namespace

inline namespace v1 {

Value::Value(bool value) : json_(value ? "true" : "false") {}

Value::Value(double value) : json_(format("{}", value)) {
  if (!std::isfinite(value)) throw std::invalid_argument("a number must be finite, not " + json_);
}

Value::Value(const char* text) : json_(text == nullptr ? "null" : quote(text)) {}

Value::Value(const std::string& text) : json_(quote(text)) {}

Value Value::from_json(std::string_view json) {
  Value value(false);
  value.json_ = checked_json(json);
  return value;
}

Message::Message(const std::string& role, const std::string& content)
    : json_(to_object({{"role", role}, {"content", content}})) {}

Message Message::from_json(std::string_view json) {
  Message message("", "");
  message.json_ = checked_json(json);
  return message;
}

struct Reply::State {
  struct Choice {
    std::string text;
    size_t old_size = 0;  // Of the text.
    std::vector<TokenId> tokens;
    std::vector<float> logprobs;
    std::string_view finish_reason;
  };

  explicit State(embed::Running started) : running(std::move(started)), choices(running.request().params.n) {}

  embed::Running running;
  std::vector<Choice> choices;
};

Reply::Reply(std::unique_ptr<State> state) : state_(std::move(state)) {}
Reply::Reply(Reply&&) noexcept = default;
Reply& Reply::operator=(Reply&&) noexcept = default;
Reply::~Reply() = default;

bool Reply::next() {
  for (State::Choice& choice : state_->choices) choice.old_size = choice.text.size();
  if (state_->running.finished()) return false;
  const Update update = state_->running.wait();
  for (const ChoiceDelta& delta : update.choices) {
    State::Choice& choice = state_->choices[delta.index];
    choice.text += delta.text;
    for (const ScoredToken& token : delta.tokens) {
      choice.tokens.push_back(token.token);
      if (state_->running.request().params.logprobs) choice.logprobs.push_back(token.logprob);
    }
    if (delta.finish) choice.finish_reason = name_of(delta.finish->reason);
  }
  return true;
}

Reply& Reply::wait() {
  while (next()) {
  }
  return *this;
}

const std::vector<TokenId>& Reply::prompt_token_ids() const { return state_->running.request().prompt; }

const std::string& Reply::text(size_t choice) const { return state_->choices.at(choice).text; }

std::string_view Reply::new_text(size_t choice) const {
  return std::string_view(text(choice)).substr(state_->choices.at(choice).old_size);
}

const std::vector<TokenId>& Reply::token_ids(size_t choice) const { return state_->choices.at(choice).tokens; }

const std::vector<float>& Reply::logprobs(size_t choice) const { return state_->choices.at(choice).logprobs; }

std::string_view Reply::finish_reason(size_t choice) const { return state_->choices.at(choice).finish_reason; }

struct LLM::State {
  Reply start(media::Prompt prompt, const Options& sampling) const {
    check_names(sampling, kSamplingNames);
    Request request = model.read_request(to_object(sampling));
    request.adapter = adapter;
    return Reply(std::make_unique<Reply::State>(model.start(std::move(request), std::move(prompt), {})));
  }

  embed::Model model;
  std::shared_ptr<const Adapter> adapter;
};

LLM::LLM(const std::string& model, const Options& options) {
  Options all = options;
  all.push_back({"model", model});
  state_ = with_standard_errors([&] { return std::make_shared<const State>(State{embed::Model(to_object(all))}); });
}

LLM LLM::with_adapter(const std::string& adapter) const {
  LLM adapted = *this;
  adapted.state_ = with_standard_errors([&] {
    return std::make_shared<const State>(State{state_->model, state_->model.read_adapter(adapter, adapter)});
  });
  return adapted;
}

Reply LLM::generate(std::string_view prompt, const Options& sampling) const {
  return generate(encode(prompt), sampling);
}

Reply LLM::generate(const std::vector<TokenId>& prompt, const Options& sampling) const {
  return with_standard_errors([&] { return state_->start({prompt}, sampling); });
}

Reply LLM::chat(const std::vector<Message>& messages, const Options& sampling, const Options& rendering) const {
  return with_standard_errors([&] {
    check_names(rendering, kRenderingNames);
    Options fields = rendering;
    fields.push_back({"messages", Value::from_json('[' + join(messages, ",", &Message::json) + ']')});
    return state_->start(state_->model.render_chat(to_object(fields)).second, sampling);
  });
}

std::vector<TokenId> LLM::encode(std::string_view text, bool add_special_tokens) const {
  return with_standard_errors([&] { return state_->model.text().encode(text, add_special_tokens); });
}

std::string LLM::decode(const std::vector<TokenId>& token_ids, bool skip_special_tokens) const {
  return with_standard_errors([&] { return state_->model.text().decode(token_ids, skip_special_tokens); });
}

}  // namespace v1
}  // namespace octavo
