#include "loadgen/client.h"

#include <chrono>

#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"

namespace octavo::loadgen {
namespace {

using Clock = std::chrono::steady_clock;

std::string read_all(HttpExchange& exchange, size_t limit) {
  std::string body;
  for (std::string_view part; body.size() < limit && !(part = exchange.read()).empty();) body += part;
  return body.substr(0, limit);
}

void require_success(HttpExchange& exchange, const Url& url) {
  if (exchange.status() == 200) return;
  throw Error("{}{} answered {}: {}", url.origin(), url.target, exchange.status(), read_all(exchange, 400));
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

// Takes the lines of a stream of server-sent events.
class Reply {
 public:
  explicit Reply(Outcome& outcome) : outcome_(outcome) {}

  void take(std::string_view line, double time) {
    if (!line.starts_with("data:")) return;
    line.remove_prefix(std::min(line.find_first_not_of(' ', 5), line.size()));
    if (line.starts_with("[DONE]")) {
      has_ended_ = true;
      return;
    }
    const Json chunk = parse_json(line);
    if (chunk.contains("error")) throw Error("the stream ended with {}", excerpt(chunk["error"]));
    if (const auto usage = chunk.find("usage"); usage != chunk.end() && usage->is_object()) take_usage(*usage);
    const auto choices = chunk.find("choices");
    if (choices == chunk.end() || choices->empty()) return;
    const Json& choice = choices->at(0);
    const bool is_last = !choice.value("finish_reason", Json()).is_null();
    if (carries_output(choice) || (is_last && outcome_.arrivals.empty())) outcome_.arrivals.push_back(time);
    has_ended_ = has_ended_ || is_last;
  }

  void finish() {
    if (!has_ended_ || outcome_.arrivals.empty()) throw Error("the reply was not a whole stream of completion chunks");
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
    : options_(options), is_chat_(options.backend == "openai-chat"), headers_{{"Content-Type", "application/json"}} {
  if (!is_chat_ && options.backend != "openai" && options.backend != "vllm") {
    throw InvalidArgument("backend", "--backend must be openai, vllm or openai-chat, not '{}'", options.backend);
  }
  if (is_chat_ && options.skip_tokenizer_init) {
    throw InvalidArgument("backend", "--skip-tokenizer-init sends token ids, which a chat cannot take");
  }
  const std::string key = environment_variable({"OPENAI_API_KEY"});
  if (!key.empty()) headers_["Authorization"] = "Bearer " + key;
  url_ = url_of(!options.endpoint.empty() ? options.endpoint : is_chat_ ? "/v1/chat/completions" : "/v1/completions");
  model_ = !options.served_model_name.empty() ? options.served_model_name
           : !options.model.empty()           ? options.model
                                              : first_model();
}

Outcome Client::send(const Prompt& prompt) const {
  Outcome outcome = {.input_tokens = prompt.input_len};
  const std::string body = body_of(prompt);
  try {
    const Clock::time_point start = Clock::now();
    HttpExchange exchange("POST", url_, headers_, std::chrono::seconds(options_.timeout), body);
    require_success(exchange, url_);
    Reply reply(outcome);
    std::string unread;
    for (std::string_view part; !(part = exchange.read()).empty();) {
      const double time = std::chrono::duration<double>(Clock::now() - start).count();
      unread += part;
      size_t begin = 0;
      for (size_t end = 0; (end = unread.find('\n', begin)) != std::string::npos; begin = end + 1) {
        reply.take(std::string_view(unread).substr(begin, end - begin), time);
      }
      unread.erase(0, begin);
    }
    reply.finish();
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  return outcome;
}

// The base may end in /v1, as the openai client's does.
Url Client::url_of(const std::string& path) const {
  const bool is_ipv6 = options_.host.find(':') != std::string::npos;
  std::string base = options_.base_url;
  if (base.empty())
    base = format("http://{}:{}", is_ipv6 ? format("[{}]", options_.host) : options_.host, options_.port);
  while (base.ends_with('/')) base.pop_back();
  if (base.ends_with("/v1") && path.starts_with("/v1/")) base.resize(base.size() - 3);
  const std::optional<Url> url = Url::parse(base + path);
  if (!url) throw InvalidArgument("base-url", "'{}{}' is not an http or https URL", base, path);
  return *url;
}

std::string Client::first_model() const {
  const Url url = url_of("/v1/models");
  HttpExchange exchange("GET", url, headers_, std::chrono::seconds(options_.timeout));
  require_success(exchange, url);
  try {
    return parse_json(read_all(exchange, 1 << 24)).at("data").at(0).at("id").get<std::string>();
  } catch (const std::exception&) {
    throw Error("{}{} lists no model: name one with --model", url.origin(), url.target);
  }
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
