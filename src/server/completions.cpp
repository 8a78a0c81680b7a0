// POST /v1/completions

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "server/openai_format.h"
#include "server/openai_request.h"
#include "server/routes.h"
#include "text/tokenizer/detokenizer.h"

namespace octavo::server {
namespace {

constexpr int kDefaultMaxTokens = 16;
constexpr size_t kMaxChoices = 1 << 14;
constexpr size_t kMaxCopiedEntries = 1 << 22;
constexpr size_t kMaxEchoedBytes = 1 << 28;
constexpr auto kUnsupported = std::to_array<UnsupportedField>({{"prompt_embeds"}, {"suffix", R"("")"}});

int count_characters(std::string_view text) {
  return static_cast<int>(std::ssize(text) - std::ranges::count_if(text, is_continuation));
}

// A prompt, as `echo` returns it.
struct Echo {
  std::string text;
  int characters = 0;
  std::vector<int> text_offsets;
};

// `text` is what was sent, if the tokens are all of a text.
Echo make_echo(const Tokenizer* tokenizer, const Field* text, std::span<const TokenId> tokens) {
  Echo echo{.text_offsets = std::vector<int>(tokens.size())};
  if (tokenizer == nullptr) return echo;
  Detokenizer detokenizer(*tokenizer, {}, false);
  for (size_t i = 0; i <= tokens.size(); ++i) {
    if (i < tokens.size()) echo.text_offsets[i] = echo.characters;
    const std::string piece = i < tokens.size() ? detokenizer.push(tokens[i]) : detokenizer.finish();
    echo.text += piece;
    echo.characters += count_characters(piece);
  }
  if (text == nullptr) return echo;

  // A text comes back as it was sent, without what the tokenizer put before it.
  echo.text = text->as<std::string>();
  const int characters = count_characters(echo.text);
  const int added = std::max(echo.characters - characters, 0);
  for (int& offset : echo.text_offsets) offset = std::max(offset - added, 0);
  echo.characters = characters;
  return echo;
}

class CompletionFormat : public OpenAiFormat {
 public:
  // `echoes` has one for each prompt, or none.
  CompletionFormat(const ServedModel& model, const Field& body, const SamplingParams& params, std::vector<Echo> echoes)
      : OpenAiFormat({"cmpl-", "text_completion", "text_completion"}, model, body, params),
        top_(params.logprobs),
        echoes_(std::move(echoes)) {}

  std::string response(std::span<const Choice> choices, const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_response(out);
    for (const Choice& choice : choices) {
      write_choice(json.begin_object(), choice);
      write_prompt_logprobs(json, choice);
      json.field("routed_experts", nullptr).end_object();
    }
    end_response(json.end_array(), usage);
    return out;
  }

  void append_piece(std::string& events, const Choice& choice) override {
    JsonWriter json = begin_chunk(events);
    write_choice(json.begin_object(), choice);
    end_chunk(json.end_object().end_array(), events, choice.usage);
  }

 private:
  void write_choice(JsonWriter& json, const Choice& choice) const {
    const Echo* echo = echoes_.empty() ? nullptr : &echoes_[choice.prompt_index];
    json.field("index", choice.index).key("text");
    echo != nullptr&& choice.first ? json.value(echo->text + choice.output.text) : json.value(choice.output.text);
    json.key("logprobs");
    top_ ? logprobs().write_completion(json, place_tokens(choice, echo), *top_) : void(json.value(nullptr));
    write_finish(json, choice.output.finish);
    write_token_ids(json, choice);
    write_prompt_token_ids(json, choice);
  }

  static std::vector<PlacedToken> place_tokens(const Choice& choice, const Echo* echo) {
    std::vector<PlacedToken> placed;
    if (echo != nullptr && choice.first) {
      for (size_t i = 0; i < choice.prompt.size(); ++i) {
        placed.push_back({choice.prompt[i],
                          i == 0 || choice.prompt_logprobs.empty() ? nullptr : &choice.prompt_logprobs[i - 1],
                          echo->text_offsets[i]});
      }
    }
    const int start = echo == nullptr ? 0 : echo->characters;
    const ChoiceDelta& output = choice.output;
    for (size_t i = 0; i < output.tokens.size(); ++i) {
      placed.push_back({output.tokens[i].token, &output.tokens[i], start + output.text_offsets[i]});
    }
    return placed;
  }

  std::optional<int> top_;
  std::vector<Echo> echoes_;
};

// Every prompt gets its own copy of the parameters, which a small body could make enormous.
void check_prompt_count(size_t prompts, const SamplingParams& params) {
  if (prompts * std::max(params.n, 1) > kMaxChoices) {
    throw InvalidArgument("prompt", "{} prompts with n = {} pass the limit of {} choices", prompts, params.n,
                          kMaxChoices);
  }
  size_t entries = params.logit_bias.size() + params.stop_token_ids.size();
  for (const std::string& stop : params.stop) entries += std::max<size_t>(stop.size(), 1);
  for (const std::string& word : params.bad_words) entries += std::max<size_t>(word.size(), 1);
  if (params.allowed_token_ids) entries += params.allowed_token_ids->size();
  if (prompts * entries > kMaxCopiedEntries) {
    throw InvalidArgument(
        "prompt",
        "{} prompts, each with {} biases, ids and bytes of stop strings and bad words, pass the limit of {} in all",
        prompts, entries, kMaxCopiedEntries);
  }
}

void check_echo_size(size_t bytes, int copies) {
  if (bytes * std::max(copies, 1) <= kMaxEchoedBytes) return;
  throw InvalidArgument("echo", "echo with n = {} would repeat more than the limit of {}", copies,
                        format_bytes(kMaxEchoedBytes));
}

// Each is a text or a list of ids.
std::vector<Field> split_prompts(const Field& prompt, const SamplingParams& params) {
  if (prompt.is_string()) return {prompt};
  if (!prompt.is_list()) prompt.refuse_type("a string, a list of token ids, or a list of either");
  if (prompt.size() == 0 || prompt.item(0).is_number()) return {prompt};
  check_prompt_count(prompt.size(), params);
  return prompt.items();
}

}  // namespace

Job read_completion(const Call& call) {
  const auto& [model, body, stop] = call;
  refuse_unsupported(body, kUnsupported);
  const ModelInfo& info = model.engine().info();
  const bool echo = body["echo"].value_or(false);
  const bool add_special_tokens = body["add_special_tokens"].value_or(true);
  const int priority = body["priority"].value_or(0);
  const std::string cache_salt = read_cache_salt(body);
  Job job{.stream = body["stream"].value_or(false)};

  SamplingParams params = read_sampling(body, info);
  body["logprobs"].read(params.logprobs);
  const std::optional<int> max_tokens = read_max_tokens(body["max_tokens"], echo || params.prompt_logprobs);
  if (echo && !params.prompt_logprobs) {
    params.prompt_logprobs = params.logprobs;
    job.field_names.emplace_back("prompt_logprobs", "logprobs");
  }

  const Truncation truncation(body, max_tokens.value_or(kDefaultMaxTokens), info);
  std::vector<Echo> echoes;
  size_t echoed_bytes = 0;
  for (const Field& prompt : split_prompts(body["prompt"], params)) {
    Request& request =
        job.requests.emplace_back(Request{.params = params, .priority = priority, .cache_salt = cache_salt});
    request.prompt = prompt.is_string()
                         ? model.tokenizer_for(prompt).encode(prompt.as<std::string>(), add_special_tokens)
                         : prompt.as<std::vector<TokenId>>();
    const bool is_cut = truncation.apply(request.prompt);
    request.params.max_tokens =
        max_tokens ? max_tokens : fit_max_tokens(kDefaultMaxTokens, request.prompt.size(), info);
    if (!echo) continue;
    echoes.push_back(
        make_echo(model.engine().tokenizer(), prompt.is_string() && !is_cut ? &prompt : nullptr, request.prompt));
    check_echo_size(echoed_bytes += echoes.back().text.size(), params.n);
    // One scoring of the prompt serves both fields.
    if (params.prompt_logprobs >= 0) request.params.prompt_logprobs = std::max(params.prompt_logprobs, params.logprobs);
  }
  job.format = std::make_unique<CompletionFormat>(model, body, params, std::move(echoes));
  return job;
}

}  // namespace octavo::server
