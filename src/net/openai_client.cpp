#include "net/openai_client.h"

#include "base/environment.h"
#include "base/json.h"

namespace octavo {
namespace {

std::string read_all(HttpExchange& exchange, size_t limit) {
  std::string body;
  for (std::string_view part; body.size() < limit && !(part = exchange.read()).empty();) body += part;
  return body.substr(0, limit);
}

// A body that is not OpenAI's error speaks for itself.
std::string message_of(std::string_view body) {
  try {
    return parse_json(body).at("error").at("message").get<std::string>();
  } catch (const std::exception&) {
    return std::string(body.substr(0, 400));
  }
}

void require_success(HttpExchange& exchange, const Url& url) {
  if (exchange.status() == 200) return;
  const std::string message = message_of(read_all(exchange, 1 << 16));
  throw Error("{}{} answered {}: {}", url.origin(), url.target, exchange.status(), message);
}

// Returns whether the line is the stream's last.
bool take_line(std::string_view line, OpenAiClient::Clock::time_point arrival, const OpenAiClient::Receive& receive) {
  if (!line.starts_with("data:")) return false;
  line.remove_prefix(std::min(line.find_first_not_of(' ', 5), line.size()));
  if (line.starts_with("[DONE]")) return true;
  const Json chunk = parse_json(line);
  if (chunk.contains("error")) throw Error("the stream ended with an error: {}", message_of(line));
  receive(chunk, arrival);
  return false;
}

}  // namespace

OpenAiClient::OpenAiClient(std::string base_url, const std::string& api_key, std::chrono::seconds timeout)
    : base_url_(std::move(base_url)), headers_{{"Content-Type", "application/json"}}, timeout_(timeout) {
  while (base_url_.ends_with('/')) base_url_.pop_back();
  const std::string key = api_key.empty() ? environment_variable({"OPENAI_API_KEY"}) : api_key;
  if (!key.empty()) headers_["Authorization"] = "Bearer " + key;
}

Url OpenAiClient::url_of(const std::string& path) const {
  const bool repeats_version = base_url_.ends_with("/v1") && path.starts_with("/v1/");
  const std::string text = base_url_ + path.substr(repeats_version ? 3 : 0);
  const std::optional<Url> url = Url::parse(text);
  if (!url) throw InvalidArgument("url", "'{}' is not an http or https URL", text);
  return *url;
}

std::string OpenAiClient::first_model(std::string_view flag) const {
  const Url url = url_of("/v1/models");
  HttpExchange exchange("GET", url, headers_, timeout_);
  require_success(exchange, url);
  try {
    return parse_json(read_all(exchange, 1 << 24)).at("data").at(0).at("id").get<std::string>();
  } catch (const std::exception&) {
    throw Error("{}{} lists no model: name one with {}", url.origin(), url.target, flag);
  }
}

bool OpenAiClient::stream(const Url& url, const std::string& body, const Receive& receive, Hangup* hangup) const {
  HttpExchange exchange("POST", url, headers_, timeout_, body, hangup);
  require_success(exchange, url);
  bool is_done = false;
  std::string unread;
  for (std::string_view part; !(part = exchange.read()).empty();) {
    const Clock::time_point arrival = Clock::now();
    unread += part;
    size_t begin = 0;
    for (size_t end = 0; (end = unread.find('\n', begin)) != std::string::npos; begin = end + 1) {
      is_done |= take_line(std::string_view(unread).substr(begin, end - begin), arrival, receive);
    }
    unread.erase(0, begin);
  }
  return is_done;
}

}  // namespace octavo
