#include "loadgen/client.h"

#include <chrono>

#include "base/error.h"
#include "base/json.h"

namespace octavo::loadgen {
namespace {

using Clock = OpenAiClient::Clock;

std::string base_url_of(const LoadOptions& options) {
  if (!options.base_url.empty()) return options.base_url;
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  return format("http://{}:{}", is_ipv6 ? format("[{}]", options.host) : options.host, options.port);
}

// A chat opens with a chunk that only names the role, and may close with one that only gives the reason.
bool carries_output(const Json& choice) {
  const auto has = [](const Json& object, const char* key) {
    const auto found = object.find(key);
    return found != object.end() && !found->is_null() &&
           !(found->is_string() && found->get_ref<const std::string&>().empty());
  };
  if (const auto delta = choice.find("delta"); delta != choice.end()) {
    if (has(*delta, "content") || has(*delta, "reasoning") || has(*delta, "reasoning_content")) return true;
    return !has(*delta, "role") && !has(choice, "finish_reason");
  }
  return has(choice, "text") || has(choice, "token_ids") || !has(choice, "finish_reason");
}

// Takes the chunks of a stream.
class Reply {
 public:
  explicit Reply(Outcome& outcome) : outcome_(outcome) {}

  void take(const Json& chunk, double time) {
    if (const auto usage = chunk.find("usage"); usage != chunk.end() && usage->is_object()) take_usage(*usage);
    const auto choices = chunk.find("choices");
    if (choices == chunk.end() || choices->empty()) return;
    const Json& choice = choices->at(0);
    const bool is_last = !choice.value("finish_reason", Json()).is_null();
    if (carries_output(choice) || (is_last && outcome_.arrivals.empty())) outcome_.arrivals.push_back(time);
    has_ended_ = has_ended_ || is_last;
  }

  void finish(bool is_done) {
    if (!(is_done || has_ended_) || outcome_.arrivals.empty()) {
      throw Error("the reply was not a whole stream of completion chunks");
    }
    if (outcome_.output_tokens == 0) outcome_.output_tokens = static_cast<int>(outcome_.arrivals.size());
  }

 private:
  void take_usage(const Json& usage) {
    outcome_.input_tokens = usage.value("prompt_tokens", outcome_.input_tokens);
    outcome_.output_tokens = usage.value("completion_tokens", 0);
    const Json details = usage.value("prompt_tokens_details", Json());
    if (details.is_object() && details.value("cached_tokens", Json()).is_number()) {
      outcome_.cached_tokens = details["cached_tokens"].get<int>();
    }
  }

  Outcome& outcome_;
  bool has_ended_ = false;
};

}  // namespace

Client::Client(const LoadOptions& options)
    : options_(options),
      is_chat_(options.backend == "openai-chat"),
      server_(base_url_of(options), "", std::chrono::seconds(options.timeout)) {
  if (!is_chat_ && options.backend != "openai" && options.backend != "vllm") {
    throw InvalidArgument("backend", "--backend must be openai, vllm or openai-chat, not '{}'", options.backend);
  }
  if (is_chat_ && options.skip_tokenizer_init) {
    throw InvalidArgument("backend", "--skip-tokenizer-init sends token ids, which a chat cannot take");
  }
  url_ = server_.url_of(!options.endpoint.empty() ? options.endpoint
                        : is_chat_                ? "/v1/chat/completions"
                                                  : "/v1/completions");
  model_ = !options.served_model_name.empty() ? options.served_model_name
           : !options.model.empty()           ? options.model
                                              : server_.first_model("--model");
}

Outcome Client::send(const Prompt& prompt) const {
  Outcome outcome = {.input_tokens = prompt.input_len};
  const std::string body = body_of(prompt);
  try {
    const Clock::time_point start = Clock::now();
    Reply reply(outcome);
    reply.finish(server_.stream(url_, body, [&](const Json& chunk, Clock::time_point arrival) {
      reply.take(chunk, std::chrono::duration<double>(arrival - start).count());
    }));
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  return outcome;
}

std::string Client::body_of(const Prompt& prompt) const {
  Json body = {{"model", model_}, {"max_tokens", prompt.output_len}, {"stream", true}};
  body["stream_options"]["include_usage"] = true;
  Json input = std::visit([](const auto& value) { return Json(value); }, prompt.input);
  if (is_chat_) {
    body["messages"].push_back({{"role", "user"}, {"content", std::move(input)}});
  } else {
    body["prompt"] = std::move(input);
  }
  if (options_.ignore_eos) body["ignore_eos"] = true;
  if (options_.temperature) body["temperature"] = *options_.temperature;
  if (options_.top_p) body["top_p"] = *options_.top_p;
  return to_text(body);
}

}  // namespace octavo::loadgen
